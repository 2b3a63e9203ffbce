"""Turn images into boxes, each with a feature vector."""
