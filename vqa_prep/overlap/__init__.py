"""`vqa-prep copies`: list and show the copies within one collection of pictures, or between two."""
