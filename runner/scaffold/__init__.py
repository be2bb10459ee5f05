"""The `init` verb, which writes a first manifest for a kernel's source file."""
