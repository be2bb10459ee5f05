"""Find, read and run the code that a manifest names: kernel sources, headers and Python."""
