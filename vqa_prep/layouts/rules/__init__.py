"""The rules that turn a dependency tree into a query. `question.to_query` applies them all.

The rules share a few terms. A query's *root* is its outermost word, which decides the kind of
answer: `color` in `color(truck)`. An *attribute noun*, such as "color" or "price", can be a root. A
word is *spent* once a rule has used it up, and then stays out of the query's arguments.
"""
