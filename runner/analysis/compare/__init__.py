"""Decide whether one set of results is faster or slower than another."""
