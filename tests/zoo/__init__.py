"""Tiny random checkpoints of the model types that both transformers and llama.cpp know. See README.md."""
