"""Functions that files in tests/saved refer to by name. Never move or change one."""


def category_codes(frame):
    return frame.assign(town=frame["town"].cat.codes).drop(columns="note")


def small_module(n_outputs, width=3):
    from torch import nn

    return nn.Sequential(nn.Linear(3, width), nn.Tanh(), nn.Linear(width, n_outputs))
