"""A model on the Hugging Face hub. Only `fetching` and `pages` can be imported without the slow huggingface_hub."""
