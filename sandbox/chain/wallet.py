"""Keys made from names, so that every run has the same addresses. None is secret."""

from functools import cached_property

from eth_hash.auto import keccak
from eth_keys.datatypes import PrivateKey


class Wallet:
    def __init__(self, name: str) -> None:
        self.name = name
        self.private_key = PrivateKey(keccak(f"sandbox wallet {name}".encode()))

    @cached_property
    def address(self) -> str:
        return self.private_key.public_key.to_checksum_address()

    @property
    def key(self) -> str:
        return self.private_key.to_hex()

    def sign_digest(self, digest: bytes) -> tuple[int, bytes, bytes]:
        """v, r and s, as contracts take them."""
        signature = self.private_key.sign_msg_hash(digest)
        return signature.v + 27, signature.r.to_bytes(32), signature.s.to_bytes(32)


def address_bytes(address: str) -> bytes:
    raw = bytes.fromhex(address.removeprefix("0x"))
    if len(raw) != 20:
        raise ValueError("an address has 20 bytes")
    return raw
