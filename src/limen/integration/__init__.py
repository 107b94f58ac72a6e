"""The likelihood: its integrators, the choice among them, and the optimiser."""
