"""Exact unlearning for any scikit-learn estimator, by refitting it or a shard of it."""

from ._adopt import adopt
from ._retrain import RetrainUnlearner
from ._sharded import ShardedUnlearner

__all__ = ["RetrainUnlearner", "ShardedUnlearner", "adopt"]
