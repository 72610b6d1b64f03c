"""Makes tiny checkpoints with the real quantizers. See docs/development.md."""
