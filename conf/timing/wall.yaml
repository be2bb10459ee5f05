# One launch and the wait for it, by the host's clock.
mode: wall
