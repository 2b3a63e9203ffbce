"""Records, settings, files, images and the query language: what every layer shares."""
