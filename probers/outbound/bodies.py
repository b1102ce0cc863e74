"""Reads a body up to a limit, which holds for what it inflates to as well."""

import zlib
from collections.abc import AsyncIterable

import httpx

from probers.outbound.failures import OverLimit

ACCEPTED_ENCODING = "gzip"
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


async def read_body(
    chunks: AsyncIterable[bytes], encoding: str, into: bytearray, max_bytes: int
) -> None:
    """After an error, `into` holds what came before it."""
    encoding = encoding.strip().lower()
    if encoding in ("gzip", "x-gzip", "deflate"):
        await _inflate(chunks, into, max_bytes)
    elif encoding in ("br", "zstd", "compress") or "," in encoding:
        raise OverLimit("the body is in an encoding that we did not ask for and cannot read")
    else:
        async for chunk in chunks:
            _keep(chunk, into, max_bytes)


async def _inflate(chunks: AsyncIterable[bytes], into: bytearray, max_bytes: int) -> None:
    inflater, received = zlib.decompressobj(_GZIP_OR_ZLIB), 0
    async for chunk in chunks:
        received += len(chunk)
        if received > 2 * max_bytes:  # empty blocks inflate to nothing, for ever
            raise OverLimit(f"the body is over {max_bytes:,} bytes")
        while chunk:
            if inflater.eof:  # gzip allows several members
                inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                _keep(inflater.decompress(chunk, max_bytes + 1 - len(into)), into, max_bytes)
            except zlib.error as error:
                raise httpx.DecodingError("the compressed body is damaged") from error
            chunk = inflater.unused_data
    if received and not inflater.eof:
        raise httpx.DecodingError("the compressed body is cut short")


def _keep(chunk: bytes, into: bytearray, max_bytes: int) -> None:
    into += chunk
    if len(into) > max_bytes:
        del into[max_bytes:]
        raise OverLimit(f"the body is over {max_bytes:,} bytes")
