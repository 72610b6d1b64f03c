"""From F32 values to the bytes of each output type."""
