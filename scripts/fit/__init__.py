"""Refits the weights of the learned and semantic linkages: `python -m scripts.fit`."""
