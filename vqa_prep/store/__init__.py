"""Write and read a prepared folder: its files, the records of them, and its manifest."""
