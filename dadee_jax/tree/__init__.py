"""A tree of domains, with the clustering that finds it and the router that uses it."""
