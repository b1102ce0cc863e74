"""Sellers echo requests. This takes our signature out of what one sent, before it is kept."""

import base64

from probers.buying.wallet import Payment

PIECE_CHARS = 24  # a whole number of base64 groups, and too long to match by chance


def mask_payment(content: bytes, payment: Payment) -> bytes:
    """The header, and the signature in hex or base64, whole or cut. Zeros keep JSON's shape."""
    content = content.replace(payment.header.encode(), b"0" * len(payment.header))
    digits = payment.signature.removeprefix("0x").lower().encode()
    for start in range(0, len(digits) - PIECE_CHARS + 1, PIECE_CHARS):
        piece = digits[start : start + PIECE_CHARS]
        # Base64 spells a text in three ways, depending on where it begins.
        encoded = [base64.b64encode(piece[shift:][: PIECE_CHARS - 3]) for shift in range(3)]
        for spelling in (piece, piece.upper(), *encoded):
            content = content.replace(spelling, b"0" * len(spelling))
    return content
