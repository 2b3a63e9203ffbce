"""Decide which images to extract, and which stored rows to use again."""
