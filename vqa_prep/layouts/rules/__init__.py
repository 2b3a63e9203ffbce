"""The rules that turn a dependency tree into a query. `question.to_query` applies them all."""
