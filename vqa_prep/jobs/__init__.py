"""What the commands do, without Beam and without printing."""
