"""The report of `compare`: one self-contained HTML page, for an image or for a folder."""
