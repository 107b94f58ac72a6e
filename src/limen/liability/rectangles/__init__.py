"""Probabilities that a normal vector lies in a rectangle, and their derivatives."""
