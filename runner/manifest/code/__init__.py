"""The source files and Python scripts that a manifest names."""
