"""The MLflow mirror of a journal. `mlflow` is imported only in the mirror's own process."""
