"""List, find and decode images, in folders, zips and tables."""
