"""Palette compression and the .qtd codec."""
