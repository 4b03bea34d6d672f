"""Computes scores, their intervals, and the distance between domains."""
