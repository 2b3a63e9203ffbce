"""Import, compare and export the files of other projects."""
