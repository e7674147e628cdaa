"""How small and how large a table may be."""

MIN_ROWS = 10
MAX_ROWS = 50_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 2_000_000_000
MAX_CLASSES = 1_000
