"""The ranges of parameters that several estimators have."""

from numbers import Integral, Real

from ._compat import Interval, StrOptions

AUTO = StrOptions({"auto"})
COUNT = Interval(Integral, 1, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
NOT_NEGATIVE = Interval(Real, 0, None, closed="left")
DELTA = Interval(Real, 0, 1, closed="neither")
PRIVACY_UNIT = StrOptions({"row", "id"})
