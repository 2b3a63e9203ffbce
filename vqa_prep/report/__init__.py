"""The HTML report on a prepared folder."""
