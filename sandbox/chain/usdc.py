"""Moving and reading a chain's dollar token. Amounts are in its atomic units."""

from collections.abc import Iterator
from dataclasses import dataclass

from eth_hash.auto import keccak
from x402.mechanisms.evm.eip712 import hash_eip3009_authorization
from x402.mechanisms.evm.types import ExactEIP3009Authorization

from sandbox.chain.node import FAUCET, Chain, Mined, calldata
from sandbox.chain.wallet import Wallet, address_bytes

ONE_USDC = 1_000_000
RELAYER = Wallet("relayer")
TRANSFER_TOPIC = keccak(b"Transfer(address,address,uint256)")
AUTHORIZED_TRANSFER = (
    "transferWithAuthorization(address,address,uint256,uint256,uint256,bytes32,"
    "uint8,bytes32,bytes32)"
)
_VALIDITY_S = 300


@dataclass(frozen=True)
class Transfer:
    sender: bytes
    receiver: bytes
    amount: int
    log_index: int
    mined: Mined


def describe(chain: Chain) -> None:
    """Give the token its network's name and decimals."""
    on = chain.network
    chain.transact(FAUCET, on.token, "describe(string,uint8)", on.domain_name, on.decimals)


def mint(chain: Chain, receiver: str, amount: int) -> Mined:
    return chain.transact(FAUCET, chain.network.token, "mint(address,uint256)", receiver, amount)


def transfer(chain: Chain, sender: Wallet, receiver: str, amount: int) -> Mined:
    return chain.transact(
        sender, chain.network.token, "transfer(address,uint256)", receiver, amount
    )


def pay(chain: Chain, payer: Wallet, payee: str, amount: int) -> Mined:
    """Pay as x402 does: the payer signs an EIP-3009 authorization, and a relayer sends it."""
    with chain.lock:
        nonce, until = keccak(chain.head().hash), chain.now() + _VALIDITY_S
        signed = ExactEIP3009Authorization(
            payer.address, payee, str(amount), "0", str(until), nonce.hex()
        )
        on = chain.network
        digest = hash_eip3009_authorization(signed, on.chain_id, on.token, on.domain_name, "2")
        terms = (payer.address, payee, amount, 0, until, nonce)
        return chain.transact(
            RELAYER, on.token, AUTHORIZED_TRANSFER, *terms, *payer.sign_digest(digest)
        )


def balance(chain: Chain, holder: str) -> int:
    return int.from_bytes(
        chain.call(chain.network.token, calldata("balanceOf(address)", holder)).output
    )


def transfers(chain: Chain) -> Iterator[Transfer]:
    """Every transfer so far, oldest first."""
    token = address_bytes(chain.network.token)
    for mined in chain.transactions():
        for index, log in enumerate(mined.outcome.logs):
            if log.address == token and log.topics[0] == TRANSFER_TOPIC:
                sender, receiver = (topic[12:] for topic in log.topics[1:])
                yield Transfer(sender, receiver, int.from_bytes(log.data), index, mined)


def outflow(chain: Chain, holder: str) -> int:
    sender = address_bytes(holder)
    return sum(moved.amount for moved in transfers(chain) if moved.sender == sender)
