"""`evaluate`: read predictions and the right answers, and score one against the other."""
