"""One call for an httpx client that pays with the official x402 SDK, behind the guard."""

from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import httpx

from probelog_client.client import AsyncProbelog, Probelog
from probelog_client.errors import ProbelogError
from probelog_client.guard import AsyncSpendGuard, SpendGuard
from probelog_client.policy import Policy

MAX_PAYMENT = 1
MAX_PER_DAY = 10
TIMEOUT_S = 60  # a paid request waits for its settlement, and giving up would not undo it

_SOLANA = ("solana", "solana-devnet")


def paying_client(
    wallet: Any, oracle_url: str, key: str, policy: Policy | None = None, **options: Any
) -> httpx.Client:
    """`wallet` is an EVM private key, or an x402 client of your own. `options` are httpx's.

    A cap that the policy leaves out is 1 USDC for a payment, and 10 for a day.
    """
    payer, oracle = _payer(wallet, sync=True), Probelog(oracle_url, key=key)
    guard = SpendGuard(oracle, _completed(policy, payer is wallet), closes_oracle=True)
    return guard.client(payer, **{"timeout": TIMEOUT_S} | options)


def async_paying_client(
    wallet: Any, oracle_url: str, key: str, policy: Policy | None = None, **options: Any
) -> httpx.AsyncClient:
    """`paying_client`, for async programs."""
    payer, oracle = _payer(wallet, sync=False), AsyncProbelog(oracle_url, key=key)
    guard = AsyncSpendGuard(oracle, _completed(policy, payer is wallet), closes_oracle=True)
    return guard.client(payer, **{"timeout": TIMEOUT_S} | options)


def signer_of(wallet_key: str) -> Any:
    from eth_account import Account
    from x402.mechanisms.evm.signers import EthAccountSigner

    try:
        return EthAccountSigner(Account.from_key(wallet_key.strip()))
    except Exception:  # the library's own message may quote the key
        raise ProbelogError("The wallet key must be 64 hex digits.") from None


def _completed(policy: Policy | None, own_payer: bool) -> Policy:
    """With the default caps. An EVM key is left no offer on Solana, which it could not pay."""
    policy = policy or Policy()
    return replace(
        policy,
        max_payment=MAX_PAYMENT if policy.max_payment is None else policy.max_payment,
        max_per_day=MAX_PER_DAY if policy.max_per_day is None else policy.max_per_day,
        skip_networks=(*policy.skip_networks, *(() if own_payer else _SOLANA)),
    )


def _payer(wallet: Any, sync: bool) -> Any:
    if hasattr(wallet, "create_payment_payload"):
        return wallet
    if not (find_spec("x402") and find_spec("eth_account")):
        raise ProbelogError("Install probelog-client again with its [wallet] extra.")
    from x402 import x402Client, x402ClientSync
    from x402.mechanisms.evm.exact import register_exact_evm_client

    payer: Any = x402ClientSync() if sync else x402Client()
    payer.set_spend_controls({"max_amount_per_payment": False})  # the policy has that cap
    return register_exact_evm_client(payer, signer_of(wallet))
