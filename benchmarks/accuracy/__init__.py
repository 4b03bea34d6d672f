"""Studies of accuracy that are no sweep."""
