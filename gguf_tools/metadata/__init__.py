"""The keys that say what a model is and where it came from. None changes a logit."""
