"""Numerical solvers: arrays in, weights out."""
