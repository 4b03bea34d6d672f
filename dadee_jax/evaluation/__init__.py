"""Scores, their intervals, and the distance between domains."""
