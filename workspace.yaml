# Serves the tables in the YAML file that COMPACTION_CONFIG names, or else the demo lake.
load_from:
  - python_module:
      module_name: compaction_assets.definitions
      location_name: compaction
