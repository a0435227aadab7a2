"""nanoverl: train reasoning models with GRPO on verl."""
