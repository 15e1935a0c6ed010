"""Tasks, and what is drawn from their rows: neighbours, pairs, triplets and class trees."""
