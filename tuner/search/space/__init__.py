"""Search spaces: their dimensions, the encoding of choices, and the default space."""
