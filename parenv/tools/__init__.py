"""Implements `parenv check` and `parenv bench`, and the parsing of env names on the command line."""
