"""Reference models that train on a prepared folder."""
