"""Erase rows from a whole pipeline, or from the last step of a stock one."""

from ._pipeline import Pipeline, make_pipeline
from ._steps import StepTracker, register_step
from ._unlearn import unlearn

__all__ = ["Pipeline", "StepTracker", "make_pipeline", "register_step", "unlearn"]
