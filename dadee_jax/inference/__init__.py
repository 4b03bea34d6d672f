"""Exit rules, the early-exit loop and the predictor."""
