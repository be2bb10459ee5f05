"""The `check` verb: look for races and bad accesses under the simulator Oclgrind."""
