"""Readers for the checkpoints of transformers and timm. Neither library is imported."""
