"""Files that hold many images: arrays and Parquet."""
