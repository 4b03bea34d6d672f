"""The test of the paper's claims that docs/verdict.md lays down."""
