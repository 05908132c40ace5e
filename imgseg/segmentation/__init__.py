"""The methods of segmenting, their table, and the `Segmentation` that each gives."""
