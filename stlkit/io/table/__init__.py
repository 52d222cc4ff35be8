"""Tables of cells, and the conversion of cells to signal values."""
