"""Many runs as the cells of a table."""
