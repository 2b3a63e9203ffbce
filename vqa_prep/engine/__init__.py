"""What a stage is written against: its base classes, its shards and the folder they go to."""
