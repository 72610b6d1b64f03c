"""A model on the Hugging Face hub. `fetching` and `names` can be imported without the slow huggingface_hub."""
