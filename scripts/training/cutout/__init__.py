"""Training for the two models of `cutout`, on BSDS500 train and on composed pictures."""
