"""Columns as a model reads them: numbers, dates and labels; and the coded rows of a sample."""
