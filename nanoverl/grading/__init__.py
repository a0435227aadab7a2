"""Graders for math answers. They know nothing of training."""
