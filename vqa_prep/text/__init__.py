"""Tokens, the word vocabulary and GloVe."""
