"""One point: its inputs, its verification, its samples, and the ceilings it is held to."""
