"""What families are made of. A new kind of layer becomes a part here, for the next family to use."""
