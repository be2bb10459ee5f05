"""Run an object in a child process, call its methods, and detect when it crashes or hangs."""
