"""Split questions into tokens, number the words, and look up their GloVe vectors."""
