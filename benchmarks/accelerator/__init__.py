"""Checks an accelerator in one command, with random weights and no network."""
