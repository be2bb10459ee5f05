"""The CUDA driver API: its errors, one stream with its memory, and loaded cubins."""
