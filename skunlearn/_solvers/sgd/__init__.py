"""Stochastic gradient descent: batches, noise, optimisers and the training loop."""
