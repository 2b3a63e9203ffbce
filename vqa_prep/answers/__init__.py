"""Answer normalising, the answer vocabulary, targets and metrics."""
