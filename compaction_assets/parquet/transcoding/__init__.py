"""Merge small and dictionary-encoded pages into full ones, without building a value for each row.

scanner ──▶ transcoder ──▶ values ──▶ dictionary ──▶ leaf_writer
finds the   batches them   levels and  one for each   new pages, with
pages       over threads   indices     output chunk   their bounds
"""
