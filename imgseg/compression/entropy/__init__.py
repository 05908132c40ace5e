"""The entropy coders of the output formats: deflate for PNG, and LZW for GIF."""
