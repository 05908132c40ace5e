"""Agglomerative merging of quad-tree leaves into regions. Start reading at `merge.py`."""
