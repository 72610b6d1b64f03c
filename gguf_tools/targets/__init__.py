"""The llama.cpp builds on which a file must be right, and what each does with a scale."""
