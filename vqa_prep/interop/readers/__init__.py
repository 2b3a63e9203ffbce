"""Read the feature files of other projects, for `import` and `compare`."""
