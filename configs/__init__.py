"""Shipped dataset and training configs."""
