"""Give a table's space back: expire snapshots, remove orphans, merge manifests.

Whatever erases a file first works out all reachable files, and stops if it cannot.
"""
