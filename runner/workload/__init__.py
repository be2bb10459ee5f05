"""Turn a point into concrete arguments, launches and memory needs, without loading a driver."""
