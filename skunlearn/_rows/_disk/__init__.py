"""The store of rows in a folder, which reads and writes only what a change needs.

Each file is a function of the retained rows and their positions alone. A change waits
in memory until its transaction has committed, and is then written at once.
"""

from ._store import FolderRows, write_rows

__all__ = ["FolderRows", "write_rows"]
