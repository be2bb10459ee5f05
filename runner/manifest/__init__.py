"""The kernel declaration: its file format, its formulas and its sources."""
