# Log each result to MLflow as one run.
enabled: true
uri: ${oc.env:MLFLOW_TRACKING_URI,'sqlite:///mlflow.db'}
# With null, the MLflow experiment is $MLFLOW_EXPERIMENT_NAME if that is set. Otherwise it is
# named after the experiment file, or else after the kernel.
experiment: null
