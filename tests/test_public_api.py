"""The public names and signatures. Run this file to record them after an addition."""

import dataclasses
import doctest
import inspect
from pathlib import Path

import skunlearn

SNAPSHOT = Path(__file__).with_name("public_api.txt")


def public_objects():
    for name in ["", *sorted(skunlearn._SUBMODULES)]:
        module = getattr(skunlearn, name) if name else skunlearn
        for member in sorted(set(module.__all__) - {"__version__"}):
            yield f"{module.__name__}.{member}", getattr(module, member)


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    text = str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))
    # Pipeline.inverse_transform shows scikit-learn's, and 1.6 has a deprecated alias.
    return text.replace("X=None, *, Xt=None", "X")


def members(cls):
    """Yield what skunlearn defines, which is the same on any scikit-learn."""
    names = {
        name
        for base in cls.__mro__
        if base.__module__.startswith("skunlearn")
        for name in vars(base)
    }
    if dataclasses.is_dataclass(cls):
        names |= {field.name for field in dataclasses.fields(cls)}
    for name in sorted(names):
        if not name.startswith("_") and not name.endswith("_request"):
            value = getattr(cls, name, None)
            yield name + (signature(value) if inspect.isroutine(value) else "")


def describe():
    seen = {}
    for name, value in public_objects():
        if seen.setdefault(id(value), name) != name:
            yield f"{name} = {seen[id(value)]}"
            continue
        is_class = isinstance(value, type)
        yield name + (
            "" if is_class and issubclass(value, Warning) else signature(value)
        )
        if is_class:
            yield from (f"    .{member}" for member in members(value))


def test_names_and_signatures_are_as_recorded():
    assert list(describe()) == SNAPSHOT.read_text().splitlines()


def test_every_public_class_has_an_example_and_a_page():
    listed = (Path(__file__).parents[1] / "doc" / "api.rst").read_text().split()
    for name, value in public_objects():
        assert value.__name__ in listed
        if isinstance(value, type):
            assert doctest.DocTestParser().get_examples(value.__doc__), name


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(describe()) + "\n")
