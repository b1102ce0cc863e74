"""`check`: what we would conclude of a seller's endpoint, with no ledger and no settings."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from api.pages.wording import L0, L2, OUTCOMES
from ledger.errors import UsageError
from ledger.events.tokens import USDC_DECIMALS, Network
from ledger.masking import hide
from probelog.deployment import open_deployment
from probelog.self_check import TOKENS, Asked, Checked, Paid, check_seller
from probelog.settings import FILE_NAME
from probelog.terminal import DEFAULT_DATA, Data, Flag, Json, report
from probers.buying.chains import kind_of, wallet_for
from probers.buying.wallet import Wallet
from probers.catalog.examples import MAX_BODY_CHARS
from probers.catalog.listings import MAX_LISTING_BYTES
from probers.checking.documents import parse
from probers.liveness.requests import SAFE_METHODS
from probers.outbound.addresses import is_public, literal_address
from projections.rules.networks import BASE, network_name, normalise_network
from projections.rules.urls import host_of, normalise_url

_PRICE = re.compile(r"\$?([0-9]{0,6})(?:\.([0-9]{1,6}))?")


async def check(
    url: str,
    /,
    *,
    pay: Flag = False,
    method: Annotated[str | None, Parameter(alias="-X")] = None,
    body: Annotated[str | None, Parameter(alias="-d")] = None,
    listing: Path | None = None,
    max_price: str = "0.25",
    network: str | None = None,
    rpc: str | None = None,
    data: Data = DEFAULT_DATA,
    json: Json = False,
) -> int:
    """Check your own endpoint as we would, and say what to fix. Exit 0 only if it could be bought.

    It contacts only the hosts that you name, and keeps nothing.

    Parameters
    ----------
    url
        Your endpoint. localhost is fine.
    pay
        Make one purchase, with the key in PROBELOG_WALLET_KEY or PROBELOG_SOLANA_KEY.
    method
        GET or POST, where the challenge declares none. By default both are tried.
    body
        JSON to post, in place of the declared example.
    listing
        A JSON file with the endpoint's catalog listing. By default it is read from the challenge.
    max_price
        The most to pay, in USDC. A higher price fails the check.
    network
        Whose offer to check, such as base-sepolia or solana. By default Base's, if there is one.
    rpc
        A node of that network, with which --pay waits to see whether the money moved.
    data
        An observatory's data folder. If there is one, --pay refuses to use its wallet.
    """
    method = (method or ("POST" if body is not None else "")).strip().upper() or None
    if method not in (None, *SAFE_METHODS) or (body is not None and method != "POST"):
        raise UsageError("We send only GET and POST, and a --body only with POST.")
    if rpc is not None and not pay:
        raise UsageError("--rpc only follows a payment. Add --pay, or leave it out.")
    if rpc is not None:
        normalise_url(rpc)
        hide(rpc)  # it may hold a key
    named = (
        normalise_network(f"eip155:{network}" if network.isdecimal() else network)
        if network
        else None
    )
    if named and named not in TOKENS:
        raise UsageError(f"--network must be one of {', '.join(map(network_name, TOKENS))}.")
    asked = Asked(
        _as_url(url),
        _atomic(max_price),
        method,
        None if body is None else _body(body),
        _listing(listing) if listing else None,
        await _wallet(data, named or BASE) if pay else None,
        rpc,
        named,
    )
    checked = await check_seller(asked)
    report(checked, "\n".join(_lines(checked)), json=json)
    return 0 if checked.ok else 1


def _as_url(typed: str) -> str:
    """With no scheme, a local host is asked over http, and any other over https."""
    typed = typed.strip().strip("\"'“”<>")
    if re.match(r"[\w+.-]+://", typed):
        return normalise_url(typed)
    host = host_of(normalise_url(f"https://{typed}"))
    address = literal_address(host)
    local = not is_public(address) if address else "." not in host or host.endswith(".localhost")
    return normalise_url(f"{'http' if local else 'https'}://{typed}")


def _atomic(usdc: str) -> int:
    if not ((parts := _PRICE.fullmatch(usdc.strip())) and any(parts.groups())):
        raise UsageError("--max-price must be an amount of USDC, such as 0.25.")
    return int(parts[1] + (parts[2] or "").ljust(USDC_DECIMALS, "0"))


def _body(typed: str) -> Any:
    body = _json(typed.encode(errors="replace"), "--body", MAX_BODY_CHARS)
    if not isinstance(body, dict | list):
        raise UsageError("--body must be a JSON object or array.")
    return body


def _listing(file: Path) -> dict[str, Any]:
    if not file.exists():
        raise UsageError(f"There is no file {file}.")
    with file.open("rb") as opened:
        listing = _json(opened.read(MAX_LISTING_BYTES + 1), str(file), MAX_LISTING_BYTES)
    if not (isinstance(listing, dict) and "accepts" in listing):
        raise UsageError(f"{file} must hold one listing: a JSON object with `accepts`.")
    return listing


def _json(content: bytes, name: str, max_bytes: int) -> Any:
    if len(content) > max_bytes:
        raise UsageError(f"{name} is larger than the {max_bytes:,} bytes that we read.")
    try:
        return parse(content)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{name} is not JSON in UTF-8: {error}.") from None


async def _wallet(data: Path, network: Network) -> Wallet:
    variable = kind_of(network).key_variable
    if (wallet := wallet_for(network)) is None:
        raise UsageError(f"--pay needs {variable}: the private key of a wallet of yours with USDC.")
    if (data / FILE_NAME).is_file():
        async with open_deployment(data) as observatory:
            if wallet.address in (await observatory.spending()).wallets:
                raise UsageError(
                    f"{variable} is the wallet of the observatory in {data}, whose audit fails "
                    "on a payment that its ledger lacks. Use another wallet, or `probelog buy URL`."
                )
    return wallet


def _lines(checked: Checked) -> Iterator[str]:
    yield f"{checked.method or ''} {checked.url}".lstrip()
    meaning = L0[checked.reason].meaning if checked.reason else "It gives a valid challenge."
    yield _row("L0", f"{checked.l0}. {meaning}")
    if offer := checked.offer:
        network = network_name(offer.network)
        yield _row("Offer", f"{checked.price_usdc} USDC on {network}, to {offer.pay_to}")
    if checked.paid:
        yield from _payment(checked.paid)
    yield from (f"\n{finding.text}" for finding in checked.findings)
    if checked.unknown:
        yield "\nThis check could not know:"
        yield from (f"  - {sentence}" for sentence in checked.unknown)
    if checked.ok:
        yield "\nPassed: " + ("it answered a payment." if checked.paid else "it could be bought.")
    else:
        yield "\nFailed: " + ("see above." if checked.buyable else "we would not buy from it.")


def _payment(paid: Paid) -> Iterator[str]:
    yield _row("Signed", f"by {paid.payer}, with nonce {paid.nonce}")
    yield _row("Answer", paid.answer + (f": {paid.excerpt}" if paid.excerpt else ""))
    if paid.transaction:
        yield _row("Settled", paid.transaction)
    else:
        yield _row("Receipt", f"claims {paid.claimed_transaction or 'no transaction'}")
    if paid.outcome == "pending":
        settled, unsettled = paid.outcome_if_settled, paid.outcome_if_unsettled
        yield _row("L1", f"{settled} if the money moved, and {unsettled} if it did not.")
    else:
        yield _row("L1", f"{paid.outcome}. {OUTCOMES[paid.outcome].meaning}")
    said = L2[paid.l2]  # a mismatch has its fix among the findings
    yield _row("L2", f"{paid.l2}. {said.text if paid.l2 == 'undeclared' else said.meaning}")


def _row(label: str, text: str) -> str:
    return f"  {label:<10}{text}"
