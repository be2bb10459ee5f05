"""MLflow's web UI: the server that `ui` starts, links to its pages, and the colours of curves."""
