"""The tools behind the `parenv` command."""
