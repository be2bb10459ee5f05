"""Read and validate manifests. A manifest is the YAML file that describes how to run a kernel.

`schema.py` lists the fields, and `manifest.py` is the entry point.
"""
