"""Moving and reading the sandbox's USDC. Amounts are in millionths."""

from collections.abc import Iterator
from dataclasses import dataclass

from eth_abi import abi as eth_abi
from eth_hash.auto import keccak

from sandbox.chain.contracts import USDC
from sandbox.chain.evm import CHAIN_ID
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
_USDC_BYTES = address_bytes(USDC)
_MESSAGE_TYPE = keccak(
    b"TransferWithAuthorization(address from,address to,uint256 value,"
    b"uint256 validAfter,uint256 validBefore,bytes32 nonce)"
)
_DOMAIN = keccak(
    keccak(b"EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)")
    + keccak(b"USD Coin")
    + keccak(b"2")
    + eth_abi.encode(["uint256", "address"], [CHAIN_ID, USDC])
)


@dataclass(frozen=True)
class Transfer:
    sender: bytes
    receiver: bytes
    amount: int
    log_index: int
    mined: Mined


def mint(chain: Chain, receiver: str, amount: int) -> Mined:
    return chain.transact(FAUCET, USDC, "mint(address,uint256)", receiver, amount)


def transfer(chain: Chain, sender: Wallet, receiver: str, amount: int) -> Mined:
    return chain.transact(sender, USDC, "transfer(address,uint256)", receiver, amount)


def pay(chain: Chain, payer: Wallet, payee: str, amount: int) -> Mined:
    """Pay as x402 does: the payer signs an EIP-3009 authorization, and a relayer sends it."""
    with chain.lock:
        nonce = keccak(chain.head().hash)
        terms = (payer.address, payee, amount, 0, chain.now() + _VALIDITY_S, nonce)
        types = ["address", "address", "uint256", "uint256", "uint256", "bytes32"]
        message = keccak(_MESSAGE_TYPE + eth_abi.encode(types, terms))
        signature = payer.sign_digest(keccak(b"\x19\x01" + _DOMAIN + message))
        return chain.transact(RELAYER, USDC, AUTHORIZED_TRANSFER, *terms, *signature)


def balance(chain: Chain, holder: str) -> int:
    return int.from_bytes(chain.call(USDC, calldata("balanceOf(address)", holder)).output)


def transfers(chain: Chain) -> Iterator[Transfer]:
    """Every transfer so far, oldest first."""
    for mined in chain.transactions():
        for index, log in enumerate(mined.outcome.logs):
            if log.address == _USDC_BYTES and log.topics[0] == TRANSFER_TOPIC:
                sender, receiver = (topic[12:] for topic in log.topics[1:])
                yield Transfer(sender, receiver, int.from_bytes(log.data), index, mined)


def outflow(chain: Chain, holder: str) -> int:
    sender = address_bytes(holder)
    return sum(moved.amount for moved in transfers(chain) if moved.sender == sender)
