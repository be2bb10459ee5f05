"""A sweep's rows for other programs: as a DataFrame, CSV, Parquet, JSON or T4."""
