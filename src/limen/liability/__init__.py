"""Translations between the latent and the observed scale that need no data."""
