"""From texts to a classifier: `fit` does it in memory, and `run` keeps its stages in a folder."""
