"""Rules: from a dependency tree to a query."""
