"""Messages that wallets sign (EIP-191), and whether a wallet signed one (with ERC-1271)."""

import re
from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit

from api.accountability.agents import Agent, reading
from api.accountability.desk import Desk
from api.errors import ApiError, invalid_request
from ledger.days import MINUTE_MS, from_iso, to_iso
from probers.chain.errors import Reverted
from probers.wallets.contracts import Contracts
from projections.answers.stamp import Part
from projections.rules.networks import BASE

VALID_MS = 10 * MINUTE_MS
MAX_AHEAD_MS = MINUTE_MS  # of the signer's clock
MAX_SIGNATURE_BYTES = 4096
_KEY_SIGNATURE_BYTES = 65
_IS_VALID_SIGNATURE = "0x1626ba7e"  # the function's selector, and its answer for yes
_MAX_GAS = 2_000_000

SIGNATURE_ERRORS = {
    401: "The signature is wrong (`invalid_signature`) or too old (`signature_expired`).",
    409: "It was used before, or a newer one has been (`signature_replayed`).",
}


class ToSign(Part, frozen=True):
    message: str
    issued: str


def message_of(desk: Desk, kind: str, issued: int, lines: Mapping[str, str | None]) -> str:
    origin = desk.ledger.created.origin
    domain = urlsplit(desk.public_url).netloc or origin.partition("/")[0]
    return message_for(domain, origin, kind, issued, lines)


def message_for(
    domain: str, origin: str, kind: str, issued: int, lines: Mapping[str, str | None]
) -> str:
    """Only the last value may hold line breaks, so no value can pose as another."""
    head = {"Domain": domain, "Ledger": origin, "Issued": to_iso(issued)}
    stated = [f"{name}: {value}" for name, value in {**head, **lines}.items() if value is not None]
    return "\n".join([f"Probelog {kind}. Signing moves no funds.", *stated])


def issued_time(typed: str) -> int:
    try:
        return from_iso(typed.strip())
    except (ValueError, OverflowError):
        raise invalid_request("issued: send the time that came with the message.") from None


def require_fresh(desk: Desk, issued: int) -> None:
    if not -MAX_AHEAD_MS <= desk.ledger.clock() - issued <= VALID_MS:
        reason = f"issued: a message is good for {VALID_MS // MINUTE_MS} minutes. Sign a new one."
        raise ApiError(401, "signature_expired", reason)


def signature_bytes(typed: str) -> bytes:
    digits = typed.strip().lower().removeprefix("0x")
    if not re.fullmatch(f"([0-9a-f]{{2}}){{0,{MAX_SIGNATURE_BYTES}}}", digits):
        raise invalid_request(f"signature: give at most {MAX_SIGNATURE_BYTES:,} bytes in hex.")
    return bytes.fromhex(digits)


async def signed_message(
    desk: Desk, wallet: str, agent: Agent | None, signature: bytes, messages: Sequence[str]
) -> str:
    """The one of these that the wallet signed. A wallet with a plain key needs no chain."""
    for message in messages:
        if signer(message, signature) == wallet:
            return message
    rpc = desk.observers[network := agent.network if agent else BASE].rpc
    async with reading(desk, network):
        if rpc and (accepted := await accepted_by_contract(rpc, wallet, signature, messages)):
            return accepted
    raise ApiError(401, "invalid_signature", f"signature: {wallet} did not sign this message.")


def signer(message: str, signature: bytes) -> str | None:
    from eth_account import Account
    from eth_account.messages import encode_defunct
    from eth_keys.exceptions import BadSignature
    from eth_utils.exceptions import ValidationError

    if len(signature) != _KEY_SIGNATURE_BYTES:
        return None
    try:
        found = Account.recover_message(encode_defunct(text=message), signature=signature)
    except (BadSignature, ValidationError, ValueError):
        return None
    return str(found).lower()


async def accepted_by_contract(
    rpc: Contracts, wallet: str, signature: bytes, messages: Sequence[str]
) -> str | None:
    from eth_abi import abi
    from eth_account.messages import defunct_hash_message

    # Without code there is no contract, and a precompile could echo the answer for yes.
    if not await rpc.has_code(wallet):
        return None
    for message in messages:
        digest = bytes(defunct_hash_message(text=message))
        data = _IS_VALID_SIGNATURE + abi.encode(["bytes32", "bytes"], [digest, signature]).hex()
        call = {"to": wallet, "data": data, "gas": hex(_MAX_GAS)}
        try:
            answer = await rpc.reader.read("eth_call", [call, rpc.block_tag], str)
        except Reverted:
            continue
        if answer[:66] == _IS_VALID_SIGNATURE.ljust(66, "0"):
            return message
    return None
