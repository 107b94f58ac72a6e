"""Probabilities that a normal vector lies in a rectangle, and their derivatives."""

MAX_DIMENSION = 20
EXACT_DIMENSION = 4  # larger rectangles are integrated on a lattice
