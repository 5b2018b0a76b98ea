"""torch.profiler's Chrome traces, in their old and new forms."""
