"""The transaction that pays: the official SDK builds it, and we inspect it before we sign."""

import base64
import secrets
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from solders.account import Account
from solders.compute_budget import set_compute_unit_limit, set_compute_unit_price
from solders.hash import Hash
from solders.instruction import Instruction
from solders.keypair import Keypair
from solders.message import Message, MessageV0, to_bytes_versioned
from solders.null_signer import NullSigner
from solders.pubkey import Pubkey
from solders.signature import Signature
from solders.token.associated import get_associated_token_address
from solders.token.state import Mint
from solders.transaction import VersionedTransaction
from spl.memo.constants import MEMO_PROGRAM_ID
from spl.token.constants import TOKEN_PROGRAM_ID
from spl.token.instructions import transfer_checked
from spl.token.models import TransferCheckedParams
from x402.mechanisms.svm import constants as sdk
from x402.mechanisms.svm.exact.client import ExactSvmScheme
from x402.schemas import PaymentRequirements

from ledger.errors import ProbelogError

TRANSFER_UNITS = 8_000
ASCII_UNITS, OTHER_UNITS = 385, 21_000  # the most that the memo program spends on one character
MAX_UNITS = 1_400_000
MAX_PRICE = 10_000  # millionths of a lamport for a unit, which is next to nothing


@dataclass(frozen=True)
class Transfer:
    """All that a payment may say. Addresses are of wallets, not of their token accounts."""

    network: str
    payer: Pubkey
    payee: Pubkey
    fee_payer: Pubkey
    mint: Pubkey
    decimals: int
    amount: int
    memo: str | None  # the seller's; without one, the SDK makes up a random one
    blockhash: str

    def sign(self, key: Keypair, rpc_url: str) -> VersionedTransaction:
        """Gives it with our signature, and a blank for the fee payer's."""
        drafted = self._drafted(rpc_url)
        memo = self.memo.encode() if self.memo else drafted.instructions[-1].data
        units, price = sdk.DEFAULT_COMPUTE_UNIT_LIMIT, sdk.DEFAULT_COMPUTE_UNIT_PRICE_MICROLAMPORTS
        if drafted != self._message(memo, units, price):
            raise ProbelogError("The x402 SDK built another transaction than the one asked for.")
        if self.memo:
            # The SDK's limit is too low for a memo as long as a UUID. And with no random memo,
            # two payments within one slot would be the same transaction.
            needed = sum(ASCII_UNITS if " " <= one <= "~" else OTHER_UNITS for one in self.memo)
            units = min(max(units, TRANSFER_UNITS + needed), MAX_UNITS)
            price = 1 + secrets.randbelow(MAX_PRICE)
        message = self._message(memo, units, price)
        ours = key.sign_message(to_bytes_versioned(message))
        return VersionedTransaction.populate(message, [Signature.default(), ours])

    def _drafted(self, rpc_url: str) -> Message | MessageV0:
        terms = PaymentRequirements(
            scheme="exact",
            network=self.network,
            asset=str(self.mint),
            amount=str(self.amount),
            pay_to=str(self.payee),
            max_timeout_seconds=60,
            extra={
                "feePayer": str(self.fee_payer),
                "memo": self.memo,
                "recentBlockhash": self.blockhash,
            },
        )
        payload = _Drafter(self, rpc_url).create_payment_payload(terms)
        return VersionedTransaction.from_bytes(base64.b64decode(payload["transaction"])).message

    def _message(self, memo: bytes, units: int, price: int) -> MessageV0:
        moving = TransferCheckedParams(
            program_id=TOKEN_PROGRAM_ID,
            source=get_associated_token_address(self.payer, self.mint),
            mint=self.mint,
            dest=get_associated_token_address(self.payee, self.mint),
            owner=self.payer,
            amount=self.amount,
            decimals=self.decimals,
        )
        steps = [
            set_compute_unit_limit(units),
            set_compute_unit_price(price),
            transfer_checked(moving),
            Instruction(MEMO_PROGRAM_ID, memo, []),
        ]
        return MessageV0.try_compile(self.fee_payer, steps, [], Hash.from_string(self.blockhash))


class _Drafter(ExactSvmScheme):
    """The SDK's client without our key, and told of the mint so that it asks no RPC itself.

    Its own requests block, have no second provider, and put the URL in their errors.
    """

    def __init__(self, transfer: Transfer, rpc_url: str) -> None:
        blank = SimpleNamespace(address=str(transfer.payer), keypair=NullSigner(transfer.payer))
        super().__init__(blank, rpc_url)
        state = Mint(None, 0, transfer.decimals, True)
        self._mint = SimpleNamespace(value=Account(0, bytes(state), TOKEN_PROGRAM_ID))

    def _get_client(self, network: str) -> Any:
        return SimpleNamespace(get_account_info=lambda _: self._mint)
