"""Palette compression of animations."""
