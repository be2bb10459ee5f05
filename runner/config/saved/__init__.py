"""A sweep's config.yaml: what it records of the request, and how it is run again."""
