"""Turn a command line into a plan: the points of a sweep and the order of measuring them.

This package never opens a device. Start reading at `request.py`.
"""
