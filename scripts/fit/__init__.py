"""Refits the weights of the learned linkage: `python -m scripts.fit`."""
