"""A folder of checksummed files that change all together, or not at all."""

from ._codec import Decoder, Encoder, dumps, loads
from ._edits import Edits
from ._files import FORMAT, Folder
from ._locks import Lock

__all__ = ["FORMAT", "Decoder", "Edits", "Encoder", "Folder", "Lock", "dumps", "loads"]
