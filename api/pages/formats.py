"""How values are printed. All but `ticked` return plain text, which templates escape."""

import re
import shlex
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any
from urllib.parse import quote, urlencode

from markupsafe import Markup, escape

from ledger.days import DAY_MS, HOUR_MS, MINUTE_MS, to_iso
from ledger.events.base import Event
from ledger.events.evaluations import GroundTruth
from ledger.text import clean
from projections.answers.endpoints import l0_answer
from projections.rules import networks
from projections.rules.l2 import has_wrong_value
from projections.rules.networks import USDC_DECIMALS, is_evm_address, network_name
from projections.rules.rounding import points
from projections.rules.urls import bracketed, endpoint_id, host_of

NOT_MEASURED = "–"
MIN_DRAWN_PERCENT = 3.0


def link(path: str, **query: object) -> str:
    """A path of ours, with those of the parameters that have a value."""
    given = urlencode({k: v for k, v in query.items() if v is not None and v != ""}, safe=",")
    return f"{path}?{given}" if given else path


def seller(host: str) -> str:
    return f"/seller/{quote(bracketed(host))}"


def number(value: float | None, unit: str = "") -> str:
    return NOT_MEASURED if value is None else f"{value:,}{unit}"


def count(value: int, one: str, many: str = "") -> str:
    return f"{value:,} {one if value == 1 else many or one + 's'}"


def percent(share: float | None) -> str:
    """Never rounds to all or none what is not."""
    if share is None:
        return NOT_MEASURED
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{100 * share:.1f}".removesuffix(".0") + "%"


def shares(parts: Iterable[tuple[str, int]], total: float) -> list[tuple[str, float]]:
    """Each part in percent of a bar. A small one takes from the largest, to be seen at all."""
    exact = {kind: 100 * n / total for kind, n in parts if n}
    drawn = {kind: max(share, MIN_DRAWN_PERCENT) for kind, share in exact.items()}
    if drawn:
        largest, added = (
            max(exact, key=exact.__getitem__),
            sum(drawn.values()) - sum(exact.values()),
        )
        drawn[largest] = max(drawn[largest] - added, MIN_DRAWN_PERCENT)
    return list(drawn.items())


def miss(truth: GroundTruth) -> str:
    """How far a bought number was from its reference."""
    if truth.value is None:
        return "no number to compare"
    value, reference = Decimal(truth.value), Decimal(truth.reference_value or 0)
    share = f"{percent(float(abs(value / reference - 1)))} " if reference else ""
    return f"{share}{'above' if value > reference else 'below'} the reference"


def signed(value: float | None) -> str:
    return NOT_MEASURED if value is None else f"{value:+.1f}".replace("-", "−") if value else "0.0"


def moment(at: int | str) -> str:
    """Of Unix milliseconds or ISO 8601, in UTC."""
    return (at if isinstance(at, str) else to_iso(at))[:16].replace("T", " ")


def span(ms: int) -> str:
    if ms > 2 * DAY_MS:
        return count(ms // DAY_MS, "day")
    return count(ms // HOUR_MS, "hour") if ms >= HOUR_MS else count(ms // MINUTE_MS, "minute")


def usdc(millionths: int | str, name: str = "USDC") -> str:
    return f"{Decimal(millionths).scaleb(-USDC_DECIMALS).normalize():,f} {name}"


def is_usdc(terms: Any) -> bool:
    """Of an offer or a purchase."""
    return networks.is_usdc(terms.network, terms.asset)


def price(terms: Any, worth: int | None = None) -> str:
    """Of an offer or a purchase. We know the worth of USDC, and of a token that we paid with."""
    test = "test " if networks.is_test_network(terms.network) else ""
    if is_usdc(terms):
        return usdc(terms.amount, f"{test}USDC")
    worth = getattr(terms, "worth", worth)
    return f"{int(terms.amount):,} units" if worth is None else usdc(worth, f"{test}USD")


def short(text: str, keep: int = 8) -> str:
    return text if len(text) <= 2 * keep else f"{text[:keep]}…{text[-(keep // 2) :]}"


def web_link(text: str | None) -> str | None:
    return text if text and re.fullmatch(r"https?://[^\s/]\S*", text, re.IGNORECASE) else None


def ticked(text: str) -> Markup:
    """Backticked and camelCase words become code. All of it is escaped first."""
    found = r"`([^`]+)`|\b([a-z]+(?:[A-Z][a-z]+)+)\b"
    return Markup(re.sub(found, r"<code>\1\2</code>", str(escape(text))))


def family(type_name: str) -> str:
    """An event's type without the `.v2` of a later shape."""
    return re.sub(r"\.v\d$", "", type_name)


def xml_text(text: str) -> str:
    """XML 1.0 has no way to write these characters."""
    return re.sub("[\ufffe\uffff]", " ", clean(text, len(text)))


FILTERS: dict[str, Callable[..., object]] = {
    **{f.__name__: f for f in (number, count, percent, signed, moment, span, usdc, price, short)},
    "miss": miss,
    "shares": shares,
    "segment": lambda text: quote(text, safe=""),
    "seller": seller,
    "bracketed": bracketed,
    "host": host_of,
    "is_wrong": has_wrong_value,
    "web_link": web_link,
    "xml_text": xml_text,
    "l0": l0_answer,
    "points": points,
    "ticked": ticked,
    "iso": to_iso,
    "chain": network_name,
    "endpoint_id": endpoint_id,
    "chain_title": networks.network_title,
    "is_test": networks.is_test_network,
    "is_evm": is_evm_address,
    "wallet": networks.wallet_spelled,
    "shell": shlex.quote,
    "type_name": lambda event: event.type_name() if isinstance(event, Event) else "",
    "family": family,
    "of_family": lambda counts, name: sum(n for kind, n in counts.items() if family(kind) == name),
    "bare": lambda url: url.removeprefix("https://"),
    "labelled": lambda codes: [(code, code.capitalize()) for code in codes],
    "spaced": lambda code: code.replace("_", " "),
}
