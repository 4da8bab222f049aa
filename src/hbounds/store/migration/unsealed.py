"""Records of format 1, which have no seal."""

import os
import struct
import zipfile
from typing import BinaryIO

# The last record of a ZIP archive without a comment: its signature, and the number of members.
_END_RECORD = struct.Struct("<4s6xH10x")
_END_SIGNATURE = b"PK\x05\x06"


def is_whole_archive(stream: BinaryIO) -> bool:
    """Whether it has as many members as its end says, and each agrees with its own checksum."""
    try:
        stream.seek(-_END_RECORD.size, os.SEEK_END)
        signature, count = _END_RECORD.unpack(stream.read())
        with zipfile.ZipFile(stream) as archive:
            names = archive.namelist()
            complete = signature == _END_SIGNATURE and len(names) == count
            return complete and "values.npy" in names and archive.testzip() is None
    except Exception:  # a flipped bit can make zipfile raise nearly anything
        return False
