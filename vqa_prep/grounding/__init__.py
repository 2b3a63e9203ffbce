"""Add text vectors and region names to a folder that the open-vocab detector made."""
