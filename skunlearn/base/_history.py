"""A model's certificates, to which one is added in constant time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..certificate import Certificate, Guarantee, certificate_of


class History(NamedTuple):
    """The latest certificate, after the first ``n_earlier`` entries of a list.

    Successive histories share that list, so each reads only its own part of it.
    """

    earlier: list[Certificate]
    n_earlier: int
    latest: Certificate

    @classmethod
    def of(cls, certificates: Sequence[Certificate]) -> History:
        *earlier, latest = certificates
        return cls(earlier, len(earlier), latest)

    @property
    def first(self) -> Certificate:
        return self.earlier[0] if self.n_earlier else self.latest

    def as_list(self) -> list[Certificate]:
        return [*self.earlier[: self.n_earlier], self.latest]

    def amended(self, **changes: Any) -> History:
        """Change fields of the latest certificate."""
        return self._replace(latest=certificate_of(vars(self.latest) | changes))

    def then(self, certificate: Certificate) -> History:
        # With an old digest, refitting on candidate rows finds the deleted one.
        closed = certificate_of(vars(self.latest) | {"model_digest": None})
        self.earlier[self.n_earlier :] = [closed]  # over what a failed change left
        return History(self.earlier, self.n_earlier + 1, certificate)

    def weakened(self, terms: Guarantee) -> History:
        """Rewrite the exact certificates in weaker terms, which they meet too."""
        if self.latest.kind != "exact":
            return self
        changes = {"kind": terms.kind, "mechanism": terms.mechanism}
        weaker: dict[str, Any] = changes | {"epsilon": float(terms.epsilon)}
        if terms.seeded:
            weaker |= {"seeded": True, "covers": "weights"}
        if not self.n_earlier or self.earlier[self.n_earlier - 1].kind != "exact":
            return self.amended(**weaker)
        return History.of(
            [
                certificate_of(vars(c) | weaker) if c.kind == "exact" else c
                for c in self.as_list()
            ]
        )
