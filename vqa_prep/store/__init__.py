"""The prepared folder: writing, receipts, the manifest and reading."""
