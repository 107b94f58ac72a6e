"""Spatial fields."""
