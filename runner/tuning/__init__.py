"""The `tune` verb: search a kernel's params and work-groups for the fastest."""
