"""This module converts between JSON values and gzipped JSON."""

from __future__ import annotations

import gzip
import json
import zlib
from typing import Any

_GZIP_FORMAT = 16 + zlib.MAX_WBITS


def pack_json(value: object) -> bytes:
    """Return the value as gzipped JSON. The header has no timestamp, so equal values give equal bytes."""
    return gzip.compress(json.dumps(value).encode(), mtime=0)


def unpack_json(data: bytes, max_size: int) -> Any:
    """Return the value in gzipped JSON, of which at most `max_size` bytes are decompressed.

    Raise ValueError if those bytes are not valid JSON, or the data is not in gzip format.
    """
    try:
        text = zlib.decompressobj(wbits=_GZIP_FORMAT).decompress(data, max_size)
    except zlib.error as error:
        raise ValueError(f"the data is not in gzip format: {error}") from error
    return json.loads(text)
