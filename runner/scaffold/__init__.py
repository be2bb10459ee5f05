"""The `init` verb: write a first manifest for a kernel's source."""
