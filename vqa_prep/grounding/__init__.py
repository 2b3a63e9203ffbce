"""What an open-vocab folder gains from its words: text vectors, and names for the regions."""
