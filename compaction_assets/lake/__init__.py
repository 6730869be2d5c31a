"""Many tables: their configuration, discovery and ranking. Nothing here knows of Dagster."""
