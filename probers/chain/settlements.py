"""What a token's own logs say was paid. Addresses, nonces and hashes come out in lower case."""

from itertools import pairwise

from msgspec import Struct

from ledger.events.tokens import Address, PaymentId
from probers.chain.shapes import Log, Receipt
from projections.rules.networks import BASE_USDC

# Keccak-256 of Transfer(address,address,uint256), AuthorizationUsed(address,bytes32) and
# AuthorizationCanceled(address,bytes32).
TRANSFER = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"
AUTHORIZATION_USED = "0x98de503528ee59b575ef0c0a2576a82497bfc029a5685b209e9ec333479b10a5"
AUTHORIZATION_CANCELED = "0x1cdd46ff242716cdaa72d159d339a485b3438398348d68f09d7c8c0a59353d81"

_WORD_CHARS = 66
_ADDRESS_DIGITS = 40


class Settlement(Struct, frozen=True):
    """A transfer by EIP-3009 authorization. The transaction's sender is only a relayer."""

    payer: Address
    pay_to: Address
    amount: int  # atomic units
    tx_hash: str
    block_number: int
    nonce: PaymentId


def topic_of(address: str) -> str:
    return "0x" + address[2:].lower().zfill(_WORD_CHARS - 2)


def address_in(topic: str) -> Address:
    return Address("0x" + topic[-_ADDRESS_DIGITS:].lower())


def settlements_in(receipt: Receipt, usdc: str = BASE_USDC) -> list[Settlement]:
    """USDC logs the use of a nonce and then its transfer, which pairs them even in a batch."""
    found, where = [], (receipt.tx_hash.lower(), receipt.block_number)
    for used, moved in pairwise(_usdc_logs(receipt, usdc)):
        if _is(used, AUTHORIZATION_USED) and _is(moved, TRANSFER):
            payer, pay_to = map(address_in, moved.topics[1:])
            if payer == address_in(used.topics[1]) and len(moved.data) == _WORD_CHARS:
                nonce = PaymentId(used.topics[2].lower())
                found.append(Settlement(payer, pay_to, int(moved.data, 16), *where, nonce))
    return found


def transfers_in(receipt: Receipt) -> list[tuple[str, str, int]]:
    """The sender, receiver and amount of each USDC transfer, authorized or plain."""
    logs = [log for log in _usdc_logs(receipt) if _is(log, TRANSFER)]
    return [
        (address_in(log.topics[1]), address_in(log.topics[2]), int(log.data, 16)) for log in logs
    ]


def cancels(receipt: Receipt, usdc: str, payer: str, nonce: str) -> bool:
    wanted = [AUTHORIZATION_CANCELED, topic_of(payer), nonce]
    return any(
        [topic.lower() for topic in log.topics] == wanted for log in _usdc_logs(receipt, usdc)
    )


def _usdc_logs(receipt: Receipt, usdc: str = BASE_USDC) -> list[Log]:
    """Any contract can emit a log of the same shape."""
    logs = receipt.logs if receipt.succeeded else ()
    return [log for log in logs if log.address.lower() == usdc and not log.removed]


def _is(log: Log, signature: str) -> bool:
    return len(log.topics) == 3 and log.topics[0].lower() == signature
