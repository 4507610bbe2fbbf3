"""`lookalike embed`: any source into Parquet files of embeddings."""
