"""The methods of the DAdEE paper: its source stage, its adaptation and its baselines."""
