"""From images to records, for an index and for a folder of embeddings alike."""
