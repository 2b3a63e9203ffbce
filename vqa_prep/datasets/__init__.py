"""Readers of question and annotation files."""
