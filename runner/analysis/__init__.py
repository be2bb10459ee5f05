"""Statistics, findings and comparisons, computed from results. Nothing here does I/O."""
