"""Check what an unlearner did, whether it is ours or anyone else's.

An audit can refute a claim. It can never prove one.
"""

from ._checks import check_unlearner, parametrize_with_unlearner_checks
from ._compare import RetrainComparison, compare_to_retrain
from ._epsilon import EmpiricalEpsilon, empirical_epsilon
from ._membership import (
    AttackResult,
    MembershipInference,
    membership_inference,
)
from ._residue import Residue, find_residue

__all__ = [
    "AttackResult",
    "EmpiricalEpsilon",
    "MembershipInference",
    "Residue",
    "RetrainComparison",
    "check_unlearner",
    "compare_to_retrain",
    "empirical_epsilon",
    "find_residue",
    "membership_inference",
    "parametrize_with_unlearner_checks",
]
