"""One point in numbers: its arguments and launches. No driver is needed for that."""
