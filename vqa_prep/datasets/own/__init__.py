"""Read a user's own table: find its columns, and what their cells mean."""
