"""The command line: its verbs, its progress display and its tables."""
