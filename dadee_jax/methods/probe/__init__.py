"""`probe`: the encoder runs once, frozen, and all learning is linear in its features."""
