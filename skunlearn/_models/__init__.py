"""Differentiable models on flat weight vectors, and their losses."""
