"""The measurements behind docs/results.md. README.md lists them."""
