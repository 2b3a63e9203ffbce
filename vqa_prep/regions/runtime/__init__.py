"""What the detectors with a network share: devices, precisions, streams and their checks."""
