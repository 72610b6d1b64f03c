"""Adapters that PEFT makes for models of the zoo, with its own logits as the reference."""
