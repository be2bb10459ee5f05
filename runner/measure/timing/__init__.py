"""Take samples, and decide when there are enough."""
