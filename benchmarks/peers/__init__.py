"""Other tools, and a timer by hand, which check the runner's figures. Each is optional."""
