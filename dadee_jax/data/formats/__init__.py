"""Each file format is read into a `Table`."""
