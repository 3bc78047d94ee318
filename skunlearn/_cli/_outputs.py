"""The files that the command writes beside the models."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from pathlib import Path


def for_owner(name: str, flags: int) -> int:
    """Open a file so that, if it is new, only its owner can read it."""
    return os.open(name, flags, 0o600)


def check_output(path: Path, folders: list[Path]) -> None:
    if path.exists() and not path.is_file():
        raise ValueError(
            f"{path} is a folder, a pipe or a device. Name a file to write."
        )
    if not path.parent.is_dir():
        raise ValueError(f"There is no folder {path.parent} to write {path.name} in.")
    for folder in folders:
        if Path(os.path.realpath(folder)) in path.resolve().parents:
            raise ValueError(f"{path} is inside the model {folder}. Put it elsewhere.")


def replace_file(path: Path, content: bytes) -> None:
    """Write a file so that a reader, or a crash, finds the old one or the new."""
    path = path.resolve()  # or a link's target would keep the erased people
    # One fixed name, so that a retry overwrites whatever a crash left there.
    draft = path.with_name(path.name + ".draft")
    try:
        with open(draft, "wb", opener=for_owner) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):  # whoever could read the old one still can
            shutil.copymode(path, draft)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
