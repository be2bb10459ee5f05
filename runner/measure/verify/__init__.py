"""Decide whether a kernel gave the right answer, and whether that test could have failed."""
