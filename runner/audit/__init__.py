"""The `audit` verb: run a kernel on inputs that are chosen to break it."""
