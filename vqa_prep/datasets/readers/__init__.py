"""One small reader for each dataset. Each yields the rows of `datasets.rows`."""
