"""Numerical plumbing with no statistics in it: arrays, compiled loops, threads, sparse algebra."""
