load_from:
  - python_module:
      module_name: cache_platform.definitions
      location_name: cache_platform
