"""The ways to train and adapt: their losses and pure update steps."""
