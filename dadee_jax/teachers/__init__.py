"""A teacher gives texts soft labels, which a student then learns."""
