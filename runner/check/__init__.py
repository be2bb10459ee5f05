"""The `check` verb: look for races and bad accesses with Oclgrind or compute-sanitizer."""
