"""A mint at USDC's address, run by the real token program, and keys that are made from names."""

import hashlib
import itertools

from solders.account import Account
from solders.compute_budget import set_compute_unit_price
from solders.instruction import Instruction
from solders.keypair import Keypair
from solders.message import MessageV0
from solders.pubkey import Pubkey
from solders.system_program import ID as SYSTEM_PROGRAM
from solders.token.associated import get_associated_token_address
from solders.token.state import Mint, TokenAccount
from solders.transaction import VersionedTransaction
from spl.token import instructions as spl
from spl.token import models
from spl.token.constants import TOKEN_PROGRAM_ID

from sandbox.solana.cluster import Cluster, Landed, blockhash_of

MINT = Pubkey.from_string("EPjFWdd5AufqSSqeM2qN1xzybapC8G4wEGGkZwyTDt1v")
DECIMALS = 6
LAMPORTS = 10**15

_prices = itertools.count()


def keypair(name: str) -> Keypair:
    """The same in every run. None is secret."""
    return Keypair.from_seed(hashlib.sha256(f"sandbox wallet {name}".encode()).digest())


ISSUER = keypair("issuer")


def give_sol(cluster: Cluster, address: Pubkey) -> None:
    cluster.place(address, Account(LAMPORTS, b"", SYSTEM_PROGRAM))


def issue(cluster: Cluster, mint: Pubkey = MINT) -> None:
    give_sol(cluster, ISSUER.pubkey())
    state = Mint(ISSUER.pubkey(), 0, DECIMALS, True, ISSUER.pubkey())
    cluster.place(mint, Account(LAMPORTS, bytes(state), TOKEN_PROGRAM_ID))


def token_account(owner: Pubkey) -> Pubkey:
    return get_associated_token_address(owner, MINT)


def transact(cluster: Cluster, payer: Keypair, *instructions: Instruction) -> Landed:
    """Signs and sends. Each call bids another price, so that no two are the same transaction."""
    steps = [set_compute_unit_price(next(_prices)), *instructions]
    message = MessageV0.try_compile(payer.pubkey(), steps, [], blockhash_of(cluster.slot()))
    return cluster.send(VersionedTransaction(message, [payer]))


def mint(cluster: Cluster, owner: Pubkey, amount: int) -> Landed:
    """Opens the owner's token account if it has none, even for an amount of 0."""
    issuer = ISSUER.pubkey()
    opening = spl.create_idempotent_associated_token_account(issuer, owner, MINT)
    minting = models.MintToParams(
        program_id=TOKEN_PROGRAM_ID,
        mint=MINT,
        dest=token_account(owner),
        mint_authority=issuer,
        amount=amount,
    )
    return transact(cluster, ISSUER, opening, spl.mint_to(minting))


def transfer(cluster: Cluster, sender: Keypair, to: Pubkey, amount: int) -> Landed:
    """A plain transfer, whose sender pays the fee and so needs SOL."""
    source, owner = token_account(sender.pubkey()), sender.pubkey()
    moving = models.TransferParams(
        program_id=TOKEN_PROGRAM_ID,
        source=source,
        dest=token_account(to),
        owner=owner,
        amount=amount,
    )
    return transact(cluster, sender, spl.transfer(moving))


def freeze(cluster: Cluster, owner: Pubkey) -> Landed:
    what = models.FreezeAccountParams(
        program_id=TOKEN_PROGRAM_ID,
        account=token_account(owner),
        mint=MINT,
        authority=ISSUER.pubkey(),
    )
    return transact(cluster, ISSUER, spl.freeze_account(what))


def holding(account: Account | None) -> TokenAccount | None:
    """What the account holds, if it is a token account."""
    is_token = account and account.owner == TOKEN_PROGRAM_ID and len(account.data) == 165
    return TokenAccount.from_bytes(account.data) if account and is_token else None


def balance(cluster: Cluster, owner: Pubkey) -> int:
    held = holding(cluster.account(token_account(owner)))
    return held.amount if held else 0
