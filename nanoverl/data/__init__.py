"""Turns what a researcher has into training files."""
