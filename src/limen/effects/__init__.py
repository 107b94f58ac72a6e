"""Predictions, effects and correlations from a fitted model.

An analysis reads its rows (`grid`), says what to change in them (`contrasts`) and makes that an
estimand (`estimands`) of the rows' probabilities (`targets`). `inference.delta` does the rest.
"""
