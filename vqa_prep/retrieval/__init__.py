"""`vqa-prep search`: rank the pictures of an open-vocab folder by a query."""
