"""One harmless request to each configured service, and whether the answer is that service's.

A check gives a sentence about what works. It raises Doubt for what deserves a look, and a
ProbelogError for what cannot work. None of them appends, pays or changes what a witness has seen.
"""

import asyncio
import os
import secrets
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import httpx
from msgspec.structs import replace

from anchoring.fetching import Unavailable, Unreachable, fetch
from anchoring.headers import MIN_WORK_BITS, open_headers, work_floor
from anchoring.proofs import Proof
from anchoring.stamping import Calendars
from anchoring.witnesses import ask_size
from ledger.downloads import Reply
from ledger.masking import public_url
from probelog.deployment import Deployment
from probelog.jobs.catalog import configured_sources
from probelog.operator.sanctions import HEAD_BYTES, download, published_on
from probelog.wiring import open_rpc
from probers.buying.chains import kind_of
from probers.buying.stops import check_clock
from probers.catalog.listings import stated_url
from probers.catalog.pages import parse_page, read_file
from probers.catalog.sources import is_url
from probers.chain.memory import Memory
from probers.chain.settings import PayingChain
from probers.chain.shapes import Block
from probers.chain.survey import Survey, survey
from probers.checking import judge
from probers.checking.documents import dig, number_at, parse
from probers.liveness.controls import clock_ahead_s
from probers.wallets.blockscout import EXPLORER_KEY_VARIABLE, Blockscout
from probers.wallets.settings import ScoredChain
from projections.folds.templates import TEMPLATES
from projections.rules.networks import BASE, network_name, network_title

TIMEOUT_S = 20
MAX_REPLY_BYTES = 64 * 1024 * 1024  # a catalog that does not page sends everything
KNOWN_BITCOIN_BLOCK = 840_000
QUIET_ADDRESS = "0x" + "5d" * 20  # nobody's, so its history is short


class Doubt(Exception):
    """It works, or may, but the operator should know this."""

    def __init__(self, finding: str, fix: str = "") -> None:
        self.finding, self.fix = finding, fix


class Off(Doubt):
    """There is nothing to check."""


@dataclass(frozen=True)
class Check:
    name: str
    target: str  # which one of its kind, without secrets
    fix: str
    ask: Callable[[], Awaitable[str]]


class Services:
    def __init__(self, deployment: Deployment, client: httpx.AsyncClient) -> None:
        self.clock_ahead_s: list[float] = []
        """How far our clock is ahead, by each control URL that has told the time."""
        self.heads: list[tuple[int, Block]] = []
        """Our time, and Base's newest block then, by each provider that has answered."""
        self.surveys: list[Survey] = []
        self._deployment = deployment
        self._settings = deployment.settings
        self._client = client

    def checks(self) -> Iterator[Check]:
        """One for each service that the settings name and switch on."""
        settings = self._settings

        def check(name: str, url: str, setting: str, ask: Callable[..., Awaitable[str]]) -> Check:
            fix = f"Check {setting}, or wait if the service is down."
            return Check(name, public_url(url), fix, partial(ask, url))

        for url in configured_sources(self._deployment):
            yield check("catalog", url, "[catalog] sources", self._catalog)
        for url in settings.network.control_urls:
            yield check("control", url, "[network] control_urls", self._control)
        for url in settings.chain.urls:
            yield check("rpc", url, "[chain] rpc_url", self._rpc)
        for paying in settings.chains:
            name, setting = f"rpc {network_name(paying.network)}", "its table in [[chains]]"
            for url in paying.urls:
                yield check(name, url, setting, partial(self._paying_rpc, paying))
        for network, chain in settings.counterparties.chains_by_network(None).items():
            for url in replace(settings.chain, rpc_url=chain.rpc_url).urls:
                setting = "rpc_url in [[counterparties.chains]]"
                yield check("other rpc", url, setting, partial(self._other_rpc, network))
            if url := chain.explorer_url or "":
                setting = f"[counterparties] explorer_url and {EXPLORER_KEY_VARIABLE}"
                yield check("explorer", url, setting, partial(self._explorer, chain))
        if url := settings.counterparties.sanctions_url or "":
            yield check("sanctions", url, "[counterparties] sanctions_url", self._sanctions)
        for url in settings.anchoring.calendars:
            yield check("calendar", url, "[anchoring] calendars", self._calendar)
        if url := settings.anchoring.bitcoin or "":
            yield check("bitcoin", url, "[anchoring] bitcoin", self._bitcoin)
        for witness in settings.witnessing.witnesses:
            yield check("witness", witness.url, "[witnessing] witnesses", self._witness)
        if settings.selling.pay_to and (url := settings.selling.facilitator_url or ""):
            setting = "[selling] facilitator_url and, for Coinbase's, the CDP_API_KEY variables"
            yield check("facilitator", url, setting, self._facilitator)
        if url := settings.judge.url or "":
            yield check("judge", url, f"[judge] url, model and {judge.KEY_VARIABLE}", self._judge)
        if url := settings.judge.coingecko_url or "":
            yield check("prices", url, "[judge] coingecko_url", self._prices)

    async def _catalog(self, source: str) -> str:
        if not is_url(source):
            page = await asyncio.to_thread(read_file, Path(source))
            return f"The file holds {len(page.items):,} listings."
        url = httpx.URL(source).copy_merge_params({"limit": 20, "offset": 0})
        try:
            page = parse_page(_body(await self._get(str(url), follow_redirects=True)))
        except ValueError as error:
            raise Unavailable(f"Its answer is not a catalog: {error}.") from None
        if page.total == 0 and not page.items:
            raise Doubt("It is a catalog, and lists nothing.", "Check [catalog] sources.")
        if not any(
            stated_url(item) and (page.total or dig(item, "accepts")) for item in page.items
        ):
            raise Unavailable("Its answer is JSON, and holds no x402 listing.")
        return f"It lists {page.total or len(page.items):,} endpoints."

    async def _control(self, url: str) -> str:
        reply = await self._get(url)
        if (ahead_s := clock_ahead_s(reply.headers)) is not None:
            self.clock_ahead_s.append(ahead_s)
        return "It answers."

    async def _rpc(self, url: str) -> str:
        async with open_rpc(self._deployment, url, BASE) as chain:
            head = await chain.head()
            self.heads.append(seen := (self._deployment.ledger.clock(), head))
            [found] = await survey(chain)
        if found.problem:
            raise Unavailable(found.problem)
        check_clock(*seen, BASE)
        self.surveys.append(found)
        return found.summary

    async def _paying_rpc(self, paying: PayingChain, url: str) -> str:
        deployment, alone = self._deployment, replace(paying, rpc_url=url)
        async with kind_of(paying.network).open(alone, deployment.transport, Memory()) as chain:
            head = await chain.head()
            check_clock(deployment.ledger.clock(), head, paying.network)
            await chain.check()
        return (
            f"It is at block {head.number:,} of {network_title(paying.network)}, "
            "and the token is as its table says."
        )

    async def _other_rpc(self, network: str, url: str) -> str:
        async with open_rpc(self._deployment, url, network) as chain:
            return f"It is at block {(await chain.head()).number:,} of {network}."

    async def _sanctions(self, url: str) -> str:
        day = published_on(await download(self._client, url, HEAD_BYTES))
        return f"It serves OFAC's list of {day}."

    async def _explorer(self, chain: ScoredChain, url: str) -> str:
        key = os.environ.get(EXPLORER_KEY_VARIABLE)
        await Blockscout(self._client, url, chain.usdc, key).transfers(QUIET_ADDRESS, 0)
        return "It lists a wallet's USDC transfers."

    async def _calendar(self, url: str) -> str:
        """Only a receipt tells a calendar from another server. It costs the calendar one hash."""
        calendars = Calendars(self._client, self._settings.anchoring)
        await calendars.submit(url.rstrip("/"), Proof(secrets.token_bytes(32)))
        return "It gave a receipt for a random digest."

    async def _bitcoin(self, place: str) -> str:
        header_at = open_headers(place, self._client, TIMEOUT_S, self._deployment.folder)
        if not is_url(place):
            return "The header file can be read."
        simulated = self._deployment.ledger.created.sandbox
        floor = work_floor(self._settings.anchoring.min_work_bits, simulated=simulated)
        if floor < MIN_WORK_BITS:
            await header_at(0)
            return "It gives a test chain's headers."
        try:
            header = await header_at(KNOWN_BITCOIN_BLOCK)
        except Unreachable:
            raise
        except Unavailable:
            await header_at(0)
            raise Doubt(
                f"It lacks block {KNOWN_BITCOIN_BLOCK:,}: it is still syncing, or on a test chain.",
                "Wait for it, or check [anchoring] bitcoin.",
            ) from None
        if header.work_bits < MIN_WORK_BITS:
            raise Unavailable("Its headers show too little work to be Bitcoin's.")
        return "It gives Bitcoin's block headers."

    async def _witness(self, url: str) -> str:
        witness = next(w for w in self._settings.witnessing.witnesses if w.url == url)
        checkpoint, ledger = await self._deployment.notary.checkpoint(), self._deployment.ledger
        size = await ask_size(self._client, witness, ledger, checkpoint, TIMEOUT_S)
        return f"It trusts this log's key, and has cosigned {size:,} entries."

    async def _facilitator(self, url: str) -> str:
        from api.selling.coinbase import coinbase_auth  # its libraries are slow to load

        auth = coinbase_auth(os.environ, self._deployment.ledger.clock)
        reply = await self._get(f"{url.rstrip('/')}/supported", auth=auth, follow_redirects=True)
        if not isinstance(kinds := dig(_json(_body(reply)), "kinds"), list):
            raise Unavailable("Its answer is not an x402 facilitator's.")
        offered = [(dig(k, "x402Version"), dig(k, "scheme"), dig(k, "network")) for k in kinds]
        if (2, "exact", BASE) not in offered:
            raise Unavailable("It does not settle x402 version 2 `exact` payments on Base.")
        return "It settles `exact` payments on Base."

    async def _judge(self, url: str) -> str:
        settings, key = self._settings.judge, os.environ.get(judge.KEY_VARIABLE, "").strip()
        reply = await self._get(
            f"{url.rstrip('/').removesuffix('/chat/completions')}/models",
            headers={"Authorization": f"Bearer {key}"} if key else {},
        )
        models = dig(_json(reply.body), "data")
        if isinstance(models, list) and settings.model in [dig(model, "id") for model in models]:
            return f"It offers the model {settings.model}."
        # Some servers list no models, or list them under longer names. This costs one prompt.
        sample = {"url": "https://seller.example/sum?a=1&b=2", "description": "Adds two numbers"}
        opinion = await judge.ask_judge(
            self._client, settings, judge.rubric_for(None), body=b'{"sum": 3}', **sample
        )
        if opinion is None or opinion.rating_ppm is None:
            raise Unavailable(
                f"It does not list the model {settings.model} (HTTP {reply.status}), "
                "and gave no rating for a sample."
            )
        return "It rated a sample."

    async def _prices(self, url: str) -> str:
        async with self._deployment.projections.current() as view:
            in_force = [t.latest for t in (await view.scan(TEMPLATES)).values() if not t.retired]
        if not any(t.spec.ground_truth and t.spec.ground_truth.preset for t in in_force):
            raise Off("No template compares its answer with CoinGecko, so it was not asked.")
        reply = await self._get(f"{url.rstrip('/')}/simple/price?ids=ethereum&vs_currencies=usd")
        if number_at(_body(reply), "ethereum.usd") is None:
            raise Unavailable("Its answer is not a price from CoinGecko's API.")
        return "It gives prices."

    async def _get(self, url: str, **options: Any) -> Reply:
        return await fetch(self._client, "GET", url, MAX_REPLY_BYTES, TIMEOUT_S, **options)


def _body(reply: Reply) -> bytes:
    if reply.status == httpx.codes.TOO_MANY_REQUESTS:
        raise Doubt("It is limiting this address (HTTP 429).", "Try again later.")
    if reply.status != httpx.codes.OK:
        raise Unavailable(f"It answered HTTP {reply.status}.")
    return reply.body


def _json(content: bytes) -> Any:
    try:
        return parse(content)
    except (ValueError, RecursionError):
        return None
