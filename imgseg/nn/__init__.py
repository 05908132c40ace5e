"""What the semantic linkage adds to the learned one: features from a self-supervised model."""
