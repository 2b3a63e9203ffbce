"""What the benchmarks share: their inputs, baselines and ways of measuring."""
