"""Reading and writing PNG and animated PNG."""
