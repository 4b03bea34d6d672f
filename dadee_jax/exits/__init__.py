"""When a text leaves: the rules, how one is chosen, and the predictor that applies it."""
