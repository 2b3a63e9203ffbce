"""The parsers. Each turns questions into `tree.Parse` objects."""
