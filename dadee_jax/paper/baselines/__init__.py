"""The methods that the paper compares DAdEE with, one a file."""
