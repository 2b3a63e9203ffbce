"""Images to boxes and features."""
