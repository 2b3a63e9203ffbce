"""The detectors, a module or a folder for each."""
