# Time one launch with the host's clock, from enqueueing it until it has finished.
mode: wall
