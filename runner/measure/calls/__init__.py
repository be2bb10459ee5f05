"""Time and check a manifest's `call`: a Python function that enqueues work on our buffers."""
