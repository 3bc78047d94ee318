"""Private gradient descent on the weights, with ascent on constraints' multipliers.

Only ``queries`` reads the rows. Everything else works on its noisy answers.
"""
