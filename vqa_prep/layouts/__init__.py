"""Questions to queries and module layouts."""
