"""Run a plan: supervise its worker, keep its budget, mirror it, and resume it."""
