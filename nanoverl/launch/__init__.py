"""Starting a run: the pre-flight check, the environment, and what the terminal shows."""
