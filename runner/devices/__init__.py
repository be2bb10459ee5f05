"""The parent process's side of devices: choosing them, locking them and watching their workers."""
