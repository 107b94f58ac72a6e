"""A model as a function of its parameters: probabilities, correlations and simulation."""
