"""Linear models that forget at a cost that does not grow with the number of rows."""

from ._logistic import CoreSwapLogistic, NewtonUnlearnLogistic
from ._mean import CoreSwapMean
from ._ridge import CoreSwapRidge

__all__ = ["CoreSwapLogistic", "CoreSwapMean", "CoreSwapRidge", "NewtonUnlearnLogistic"]
