"""Holds the Linen modules, and loads their pretrained weights."""
