"""Speech, translation and embeddings, each beside the peers that have a product for it."""
