"""Export a sweep's results for other programs: as a DataFrame, CSV, Parquet, JSON or T4."""
