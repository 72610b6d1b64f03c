"""Long-established families in any recipe, left exactly as the producer saved them."""
