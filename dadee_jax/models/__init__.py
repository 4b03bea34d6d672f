"""Linen modules and their pretrained weights."""
