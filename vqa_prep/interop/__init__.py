"""Other projects' feature and trainer files."""
