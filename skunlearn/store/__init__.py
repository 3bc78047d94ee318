"""Models in folders, where a change is durable and touches only what it must."""

from ._access import load, open, save

__all__ = ["load", "open", "save"]
