"""Parsers for the text of cells."""
