"""Devices as the parent process sees them: choose them, lock them and supervise their workers."""
