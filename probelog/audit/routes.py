"""For check 6: the public routes that are sampled, and how each one's subjects are picked.

To sample another, add it to `ROUTES`, at the end of this file.
"""

import csv
import io
import json
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from secrets import SystemRandom, token_hex
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from anchoring.fetching import Unavailable
from api.accountability.agents import Agent
from api.accountability.passports import last_score, last_verdict, standing_claim
from api.routes.purchase_export import INCOMPLETE, as_csv
from api.routes.scores import MAX_SERVICES, standing_of
from ledger.days import DAY_MS, day_of, from_iso, to_iso
from projections.answers.accuracy import accuracy_of
from projections.answers.blocklist import override_log
from projections.answers.corrections import correction_list
from projections.answers.decisions import GivenQuote, decision_answer, decision_for
from projections.answers.digests import digest_list
from projections.answers.endpoints import MAX_PAGE_SIZE, endpoint_answer, endpoint_list
from projections.answers.lookup import find_endpoint
from projections.answers.purchases import PurchaseRow, purchase_rows
from projections.answers.quality import quality_answer, quality_of
from projections.answers.rankings import rankings
from projections.answers.recommendations import recommendations
from projections.answers.resources import ResourceIndex, resolved, resource_decision, resource_id
from projections.answers.sellers import seller_answer
from projections.answers.state import observatory_state
from projections.answers.tiers import all_tiers, services, tier_among
from projections.answers.vantages import vantage_list
from projections.folds.claims import CLAIMS
from projections.folds.endpoints import ENDPOINTS, Endpoint
from projections.folds.purchases import PURCHASES
from projections.folds.verdicts import COMPLETE_VERDICTS
from projections.rules.networks import BASE, BASE_USDC, is_evm_address
from projections.rules.urls import endpoint_id, host_of
from projections.store.view import View

MAX_URL_CHARS = 600  # of a subject, since servers limit the length of a request
MAX_QUERY_CHARS = 4000  # of the URLs that one request names
MAX_WHOLE_EXPORT = 10_000  # purchases; beyond that, only the last days are asked for
AGENTS_READ = 1000
MAX_PAGE_BYTES = 32_768  # that are searched for a page's verdict

_ON_PAGE = (
    r'class="word">(?P<decision>\w+)<(?>.*?<p class="big">)(?>.*?class="tag [^>]*>)(?P<tier>\w+)'
)

Params = Mapping[str, Any]
Parts = Mapping[str, object]

RANDOM = SystemRandom()


@dataclass(frozen=True)
class Subjects:
    """What the ledger says that a service must know. The service has no say in the choice."""

    groups: Sequence[Sequence[Endpoint]]  # some of each tier, and some that have none
    agents: Sequence[str]
    purchases: int

    @classmethod
    async def of(cls, view: View) -> Self:
        table, groups = view.table(ENDPOINTS), []
        tiers = [f"bought = 1 AND has_counted = 1 AND tier = '{tier}'" for tier in _TIERS]
        for test in (*tiers, "has_counted = 0"):
            rows = await view.select(
                f"SELECT key FROM {table} WHERE {test} AND LENGTH(url) <= ?"
                " ORDER BY RANDOM() LIMIT ?",
                (MAX_URL_CHARS, MAX_SERVICES),
            )
            groups.append(list((await view.get_many(ENDPOINTS, [key for (key,) in rows])).values()))
        scored = await view.scan(
            COMPLETE_VERDICTS, after=f"agent {BASE} ", before=f"agent {BASE}!", limit=AGENTS_READ
        )
        claimed = await view.scan(CLAIMS, after=f"{BASE} ", before=f"{BASE}!", limit=AGENTS_READ)
        agents = {key.split()[2] for key in scored} | {key.split()[1] for key in claimed}
        [(purchases,)] = await view.select(
            f"SELECT COUNT(*) FROM {view.table(PURCHASES, states=True)}"
        )
        return cls(groups, sorted(agents), purchases)

    def endpoints(self, count: int) -> list[Endpoint]:
        """Others at each call, and one of each group in turn, so that a rare tier is not missed."""
        shuffled = (_some(group, count) for group in self.groups)
        return list(filter(None, chain(*zip_longest(*shuffled))))[:count]


_TIERS = ("avoid", "gold", "ok", "unrated")
Requests = Callable[[Subjects], Iterable[Params]]


@dataclass(frozen=True)
class Route:
    """A route that needs no key. `reproduce` gives what it must answer, or None for a 404.

    A JSON answer states its size, time and rules version, in fields or headers, and must have each
    field that `reproduce` gives. `nextCursor` is followed, and each scorecard is checked.
    Any other answer needs `read`, which takes it apart into the parts that `reproduce` gives.
    """

    path: str  # a {name} in it is filled from the params, and the others form the query or body
    reproduce: Callable[[View, Params], Awaitable[Any]]
    requests: Requests = lambda _: [{}]
    read: Callable[[bytes, Params], Parts] | None = None
    method: str = "GET"
    since_rules: int = 1  # a service that is still on earlier rules may lack it
    page: bool = False  # another release may lay it out otherwise, so `read` may find nothing


def _some(things: Sequence[Any], count: int) -> list[Any]:
    return RANDOM.sample(things, min(count, len(things)))


def _urls(count: int, name: str = "url") -> Requests:
    return lambda subjects: [{name: one.url} for one in subjects.endpoints(count)]


def _ids(subjects: Subjects) -> list[Params]:
    return [{"id": endpoint_id(one.url)} for one in subjects.endpoints(3)]


def _resources(subjects: Subjects) -> list[Params]:
    return [{"id": resource_id("GET", one.url)} for one in subjects.endpoints(3)]


def _hosts(subjects: Subjects) -> list[Params]:
    hosts = {host_of(one.url) for one in subjects.endpoints(2)}
    return [{"host": f"[{host}]" if ":" in host else host} for host in hosts]


def _agents(subjects: Subjects) -> list[Params]:
    return [{"id": agent} for agent in _some(subjects.agents, 2)]


def _lists(subjects: Subjects) -> list[Params]:
    """The first pages, one from the middle, and those of a tier."""
    later = [{"cursor": endpoint_id(one.url)} for one in subjects.endpoints(1)]
    return [{"limit": MAX_PAGE_SIZE}, *later, {"tier": RANDOM.choice(_TIERS[:2])}]


def _sorted(_: Subjects) -> list[Params]:
    """Never with `q`: a replay has no text index, and databases stem a few words differently."""
    return [{"sort": RANDOM.choice(("score", "price"))}, {"decision": "ALLOW"}]


def _best(_: Subjects) -> list[Params]:
    return [{"limit": RANDOM.choice((5, 10, 20))}]


def _quotes(endpoint: Endpoint) -> list[dict[str, str]]:
    """What its seller asks, the same with another payee, and the same at another price."""
    usual = (
        {"payTo": offer.pay_to, "amount": offer.amount[:20]}
        for offer in endpoint.offers
        if offer.network == BASE and is_evm_address(offer.pay_to) and offer.amount.isdecimal()
    )
    stranger = {"payTo": f"0x{token_hex(20)}"}
    own = next(usual, stranger | {"amount": "1000"}) | {"network": BASE, "asset": BASE_USDC}
    return [own, own | stranger, own | {"amount": own["amount"] + "00"}]


def _decisions(subjects: Subjects) -> list[Params]:
    own = [{"url": one.url, **_quotes(one)[0]} for one in subjects.endpoints(4)]
    # Where the seller is good, only the quote stands between the buyer and an ALLOW.
    best = next(filter(None, (*subjects.groups[1:], subjects.groups[0])), ())
    bent = [{"url": one.url, **quote} for one in _some(best, 1) for quote in _quotes(one)[1:]]
    return [*_urls(3)(subjects), *own, *bent]


def _challenges(subjects: Subjects) -> list[Params]:
    return [
        {"url": one.url, "accepts": [{"scheme": "exact", **quote} for quote in _quotes(one)]}
        for one in subjects.endpoints(3)
    ]


def _many_urls(subjects: Subjects) -> list[Params]:
    urls = [one.url for one in subjects.endpoints(RANDOM.randint(MAX_SERVICES // 2, MAX_SERVICES))]
    while sum(map(len, urls)) > MAX_QUERY_CHARS:
        urls.pop()
    return [{"services": _some(urls, len(urls))}] if urls else []


def _exports(subjects: Subjects) -> list[Params]:
    whole: list[Params] = [{}] if subjects.purchases <= MAX_WHOLE_EXPORT else []
    return [*whole, {"days": RANDOM.choice((2, 3, 7))}]


async def _tier(view: View, asked: Params) -> object:
    return await tier_among(await all_tiers(view), view, asked["url"])


async def _tiers(view: View, asked: Params) -> Parts:
    tiers, parts = await all_tiers(view), {}
    for place, url in enumerate(asked["services"]):
        found = await tier_among(tiers, view, url)
        parts[f"tiers[{place}]"] = {"service": url, "tier": found.tier if found else "unknown"}
    return parts


async def _badge(view: View, asked: Params) -> Parts | None:
    if (endpoint := await find_endpoint(view, asked["url"])) is None:
        return None
    standing = standing_of(endpoint.quality(view.as_of))
    return {"text": [f"probelog: {standing}", "probelog", standing]}


async def _by_url(view: View, asked: Params) -> object:
    found = await find_endpoint(view, asked["url"])
    return {"endpoints": [await endpoint_answer(view, endpoint_id(found.url))] if found else []}


async def _page(view: View, asked: Params) -> Parts | None:
    if (endpoint := await view.get(ENDPOINTS, asked["id"])) is None:
        return None
    decision, scores = await decision_for(view, endpoint, GivenQuote()), quality_of(view, endpoint)
    tier = "unrated" if scores.composite is None else scores.tier
    return {"decision": decision.recommendation, "tier": tier}


async def _decision(view: View, asked: Params) -> object:
    return await decision_answer(view, asked["url"], msgspec.convert(asked, GivenQuote))


async def _challenge(view: View, asked: Params) -> Parts:
    parts = {}
    for place, offer in enumerate(asked["accepts"]):
        quote = replace(msgspec.convert(offer, GivenQuote), transfer_method="eip3009")
        answer = msgspec.to_builtins(await decision_answer(view, asked["url"], quote))
        said = ("url", "quote", "recommendation", "reasons", "service", "tier")
        parts[f"decisions[{place}]"] = {name: answer[name] for name in said}
    return parts


async def _passport(view: View, asked: Params) -> object:
    agent = Agent(BASE, asked["id"])
    claimed, last = await standing_claim(view, agent), await last_verdict(view, agent)
    return {"verified": bool(claimed), "score": await last_score(view, last) if last else None}


async def _export(view: View, asked: Params) -> Parts:
    start = day_of(view.as_of - asked["days"] * DAY_MS) if asked else ""
    [(first,)] = await view.select(
        f"SELECT MIN(seq) FROM {view.table(PURCHASES)} WHERE day >= ?", (start,)
    )
    rows = await purchase_rows(
        view, after=(first or view.size) - 1, before=view.size, limit=view.size
    )
    written = as_csv([PurchaseRow._fields, *rows]).encode()
    return _read_export(written, {**asked, "asOf": to_iso(view.as_of)})


def _read_export(body: bytes, asked: Params) -> Parts:
    """Of the last days, the oldest is left out, since the service counts them by its own clock."""
    since = from_iso(asked["asOf"]) - (asked["days"] - 1) * DAY_MS if "days" in asked else 0
    parts: dict[str, object] = {}
    for row in csv.DictReader(io.StringIO(body.decode(), newline="")):
        if row["seq"] == INCOMPLETE:
            raise Unavailable("The service could not finish its list of purchases.")
        if from_iso(row["at"]) >= since:
            name = f"purchase {row['seq']}"
            parts[f"a second {name}" if name in parts else name] = row
    return parts


def _read_badge(body: bytes, _: Params) -> Parts:
    return {"text": re.findall(r">([^<>]+)<", body.decode())}


def _read_page(body: bytes, _: Params) -> Parts:
    shown = re.search(_ON_PAGE, body[:MAX_PAGE_BYTES].decode(errors="replace"), re.DOTALL)
    return shown.groupdict() if shown else {}


def _read_list(name: str) -> Callable[[bytes, Params], Parts]:
    return lambda body, _: {f"{name}[{n}]": one for n, one in enumerate(json.loads(body)[name])}


ROUTES = (
    Route("/tier/{url}", _tier, _urls(6)),
    Route("/tiers", _tiers, _many_urls, _read_list("tiers")),
    Route("/badge/{url}.svg", _badge, _urls(6), _read_badge),
    Route("/score/{url}", lambda view, ask: quality_answer(view, ask["url"]), _urls(3)),
    Route("/score", lambda view, ask: quality_answer(view, ask["service"]), _urls(2, "service")),
    Route("/api/services", lambda view, _: services(view)),
    Route("/api/v1/decision", _decision, _decisions),
    Route("/api/v1/decisions", _challenge, _challenges, _read_list("decisions"), "POST", 2),
    Route("/api/v1/endpoints", lambda view, ask: endpoint_list(view, **ask), _lists),
    Route("/api/v1/endpoints", _by_url, _urls(1)),
    Route(
        "/api/v1/endpoints", lambda view, ask: endpoint_list(view, **ask), _sorted, since_rules=2
    ),
    Route(
        "/api/recommend", lambda view, ask: recommendations(view, None, **ask), _best, since_rules=2
    ),
    Route("/api/v1/endpoints/{id}", lambda view, ask: endpoint_answer(view, ask["id"]), _ids),
    Route(
        "/api/v1/sellers/{host}",
        lambda view, ask: seller_answer(view, ask["host"].strip("[]"), cursor=ask.get("cursor")),
        _hosts,
        since_rules=2,
    ),
    Route(
        "/api/v1/resolve", lambda view, ask: resolved(view, ask["q"]), _urls(1, "q"), since_rules=2
    ),
    Route(
        "/api/v1/resources/{id}/decision",
        lambda view, ask: resource_decision(view, ResourceIndex(), ask["id"]),
        _resources,
        since_rules=2,
    ),
    Route("/observatory/e/{id}", _page, _ids, _read_page, page=True),
    Route("/rankings", lambda view, ask: rankings(view, **ask)),
    Route("/rankings/paid", lambda view, ask: rankings(view, **ask)),
    Route("/api/v1/observatory/state", lambda view, _: observatory_state(view)),
    Route("/api/v1/observatory/export.csv", _export, _exports, _read_export),
    Route("/api/v1/agents/{id}/passport", _passport, _agents),
    Route("/api/v1/accuracy", lambda view, _: accuracy_of(view)),
    Route("/api/v1/corrections", lambda view, ask: correction_list(view, **ask)),
    Route("/api/v1/vantages", lambda view, _: vantage_list(view)),
    Route("/api/digests", lambda view, _: digest_list(view)),
    Route("/api/transparency/operator-overrides", lambda view, _: override_log(view)),
)
