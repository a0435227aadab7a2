"""The configuration of a run: verl's tree plus the `nanoverl:` block."""

from nanoverl.config.compose import Composed, compose
from nanoverl.config.recipe import shipped_recipes

__all__ = ["Composed", "compose", "shipped_recipes"]
