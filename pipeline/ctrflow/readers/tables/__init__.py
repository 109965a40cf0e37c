"""Delta Lake and Iceberg tables. A snapshot is resolved to Parquet files, which are then pinned."""
