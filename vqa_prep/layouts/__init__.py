"""Turn questions into queries and module layouts.

A *query* is a small tree of the words that say what to look for: `color(truck)`. A *layout* is that
tree with a type of neural module on each word: `classify[color](attend[truck])`.
"""
