"""The LZW coding of GIF, which also chooses among the indices that a pixel may take."""
