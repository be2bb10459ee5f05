"""The result record, and the sweep folder that keeps it."""
