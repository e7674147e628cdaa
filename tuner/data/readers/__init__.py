"""A `TableReader` for each file format, and the header and row rules that they share."""
