"""Stochastic gradient descent: batches, noise, optimisers and training loops."""
