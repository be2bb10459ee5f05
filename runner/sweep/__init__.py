"""Run a sweep: create its folder, schedule its points, mirror it to MLflow, and resume it."""
