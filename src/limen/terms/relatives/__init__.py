"""Relatives: pedigrees, relationship matrices and trees."""
