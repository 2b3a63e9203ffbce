"""Turn questions into queries and module layouts."""
