# Write results only to the sweep's journal. The verb `sync` can copy them to MLflow later.
enabled: false
