"""Pixels as features: colour histograms, colour spaces, value ranges, scaling and distances."""
