"""The interfaces of the tools that pyprof replaces."""
