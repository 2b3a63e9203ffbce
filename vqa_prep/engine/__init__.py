"""What a stage is built on: its base classes, its shards, and the folder that they go to."""
