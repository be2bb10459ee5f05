"""Objects that live in a child process, and the watchdog that finds out when one hangs."""
