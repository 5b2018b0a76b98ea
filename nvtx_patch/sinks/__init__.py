"""Where markers go: NVTX, or the embedded recorder."""
