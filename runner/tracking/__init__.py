"""Copy a sweep's journal to MLflow. Only the mirror process imports `mlflow` itself."""
