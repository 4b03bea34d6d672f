"""A tree of domains with an adapter on each node."""
