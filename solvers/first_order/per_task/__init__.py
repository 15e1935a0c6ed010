"""One task's loss as a smooth function of its metric, and the hinges that it lists."""
