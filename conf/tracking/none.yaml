# The journal only. `sync` can fill MLflow from it later.
enabled: false
