"""Results in words, charts and pages."""
