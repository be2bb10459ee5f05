"""Measure one point in a worker process. Start reading at `PointRunner` in `point.py`."""
