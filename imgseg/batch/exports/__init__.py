"""The files that a label map can become."""
