"""Training for the learned and semantic linkages of `merge`. `train` runs the stages."""
