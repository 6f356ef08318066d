load_from:
  - python_module:
      module_name: perf_dagster.example.definitions
      location_name: example
