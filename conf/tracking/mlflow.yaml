# One MLflow run for each result.
enabled: true
uri: ${oc.env:MLFLOW_TRACKING_URI,'sqlite:///mlflow.db'}
experiment: null # MLFLOW_EXPERIMENT_NAME, or the experiment file's name, or the kernel's
