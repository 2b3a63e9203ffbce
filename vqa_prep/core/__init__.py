"""What every layer shares: records, settings, files, locks, errors and the query language."""
