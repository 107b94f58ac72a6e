"""Exact integration of terms that nest: quadrature, level by level, and a filter for series."""
