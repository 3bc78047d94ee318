"""Warnings raised by skunlearn."""

__all__ = ["PartialUnlearningWarning"]


class PartialUnlearningWarning(UserWarning):
    """Part of a model still depends on the deleted rows.

    The certificate's ``not_covered`` names that part.

    Examples
    --------
    Make it an error, so that it cannot pass unseen:

    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", PartialUnlearningWarning)
    """
