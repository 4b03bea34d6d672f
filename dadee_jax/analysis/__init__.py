"""Scores and the ways of showing them."""
