"""Tools for working on imgseg. Run each as a module: `python -m scripts.benchmark`."""
