"""Running a saved model on image files: labels, masks and embeddings."""
