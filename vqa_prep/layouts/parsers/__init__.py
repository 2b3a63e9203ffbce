"""Parsers: each turns questions into the one tree type."""
