"""What a PEFT adapter does to a checkpoint's weights. It goes by stored names, and knows no family."""
