"""`dadee serve`: the HTTP protocol of text-embeddings-inference, for any classifier."""
