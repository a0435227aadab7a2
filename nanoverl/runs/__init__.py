"""The run folder: its status, metrics, rollouts and final model."""
