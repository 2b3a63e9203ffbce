"""One file a trainer: the files that it loads, under the names that it expects."""
