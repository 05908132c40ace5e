"""imgseg and its peers side by side: `python -m scripts.benchmark [SECTION...]`."""
