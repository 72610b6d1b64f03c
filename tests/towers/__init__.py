"""Tiny random checkpoints that see and hear, with the embeddings that transformers computes. See README.md."""
