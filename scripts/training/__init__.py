"""Trains the networks that imgseg ships. `python -m scripts.training -h` says how to run it."""
