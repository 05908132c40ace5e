"""How good a compressed picture looks."""
