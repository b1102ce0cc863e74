"""Starts the sandbox, and writes the settings that point a deployment at it."""

import asyncio
import json
import signal
import tomllib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from ledger.errors import UsageError
from probelog.settings import initial_settings
from probers.buying.chains import kind_of
from probers.buying.wallet import KEY_VARIABLE
from projections.rules.networks import SOLANA
from sandbox.bitcoin import WORK_BITS
from sandbox.cast import dependable, not_selling
from sandbox.chain.networks import POLYGON
from sandbox.chain.providers import PROVIDERS
from sandbox.market.cast import cast_on_polygon, cast_on_solana, paid_cast
from sandbox.market.economy import Economy, OtherChain, open_economy
from sandbox.market.prices import REFERENCE_URL
from sandbox.market.shop import Shop
from sandbox.replay import CatalogFileError
from sandbox.world import World, open_world

if TYPE_CHECKING:
    from sandbox.solana.market import Solana

BLOCK_INTERVAL_S = 5
DEPENDABLE_IN_DEMO = 3  # each costs about 40 purchases, and adds nothing to the story


@dataclass(frozen=True)
class Stage:
    world: World
    economy: Economy
    shops: dict[str, Shop]  # the made-up cast by name; none where a catalog file is played
    polygon: OtherChain | None = None  # likewise
    solana: "Solana | None" = None  # likewise, and without the `solana` extra

    @property
    def chains(self) -> "dict[str, OtherChain | Solana]":
        """Those beside Base."""
        named = ("polygon", self.polygon), ("solana", self.solana)
        return {name: chain for name, chain in named if chain}

    @property
    def chains_settings(self) -> str:
        """What to add to `settings`, to buy on those too."""
        return "".join(f"\n{chain.settings()}" for chain in self.chains.values())

    @property
    def keys(self) -> dict[str, str]:
        """The wallets' private keys, by environment variable."""
        on_solana = {kind_of(SOLANA).key_variable: self.solana.wallet_key} if self.solana else {}
        return {KEY_VARIABLE: self.economy.wallet_key} | on_solana

    @property
    def addresses(self) -> dict[str, str]:
        world, economy = self.world, self.economy
        others = {f"{name}_rpc_url": chain.rpc_url for name, chain in self.chains.items()}
        if solana := self.solana:
            others |= {"solana_key": solana.wallet_key, "solana_address": solana.wallet_address}
        return {
            "rpc_url": economy.rpc_url,
            "facilitator_url": economy.facilitator_url,
            "explorer_url": economy.explorer_url,
            "catalog_url": world.catalog_url,
            "calendar_url": world.calendar_urls[0],
            "bitcoin_url": world.bitcoin_url,
            "control_url": world.control_url,
            "wallet_key": economy.wallet_key,
            "wallet_address": economy.wallet_address,
            **others,
        }

    def settings(self, public_url: str | None = None) -> str:
        world, economy = self.world, self.economy
        reference = world.listed_url(REFERENCE_URL).removesuffix("/simple/price")
        agent = economy.pasts.reputable_agent.id if economy.pasts else None
        tables: dict[str, dict[str, object]] = {
            "catalog": {"sources": [world.catalog_url]},
            "network": {
                "allow": ["127.0.0.1/32"] if world.direct else [],
                "control_urls": [world.control_url],
            },
            # A simulated day lasts a second, and the sellers are our own.
            "probing": {"host_requests_per_second": 10_000},
            "anchoring": {
                "calendars": world.calendar_urls,
                "bitcoin": world.bitcoin_url,
                "min_work_bits": WORK_BITS if world.direct else None,
            },
            "api": {"public_url": public_url},
            "chain": {"rpc_url": economy.rpc_url, "confirmations": 1},
            "buying": tomllib.loads(initial_settings(offline=True))["buying"],
            "judge": {"coingecko_url": reference},
            "counterparties": {"explorer_url": economy.explorer_url, "demo_agent_id": agent},
        }
        # They cosign only for a log that they were given, which a separate process's is not.
        witnesses = "".join(
            f'\n[[witnessing.witnesses]]\nurl = "{witness.url}"\nkey = "{witness.vkey}"\n'
            for witness in (() if world.direct else world.witnesses)
        )
        return (
            "\n".join(
                f"[{name}]\n"
                + "".join(f"{key} = {json.dumps(v)}\n" for key, v in table.items() if v is not None)
                for name, table in tables.items()
            )
            + witnesses
        )


@asynccontextmanager
async def open_stage(
    catalog: Path | None, provider: str, *, direct: bool = False
) -> AsyncIterator[Stage]:
    """`direct` lists loopback URLs, for processes that lack the sandbox's transport."""
    if provider not in PROVIDERS:
        known = "".join(f"\n  {name}: {known.about}" for name, known in PROVIDERS.items())
        raise UsageError(f"The sandbox has no provider {provider!r}. Choose one of:{known}")
    sellers = () if catalog else dependable()[: None if direct else DEPENDABLE_IN_DEMO]
    try:
        async with (
            open_world(catalog, sellers=sellers, direct=direct) as world,
            open_economy(pasts=not catalog, provider=provider) as economy,
        ):
            economy.take_payments(world)
            yield Stage(world, economy, {}) if catalog else await _with_cast(world, economy)
    except CatalogFileError as error:
        raise UsageError(str(error)) from None


async def _with_cast(world: World, economy: Economy) -> Stage:
    polygon = await economy.add_chain(POLYGON)
    solana = await economy.add_solana() if find_spec("solders") else None
    shops = paid_cast() | cast_on_polygon() | (cast_on_solana(solana.terms) if solana else {})
    economy.mount(world, shops.values())
    for seller in not_selling():
        world.add(seller)
    return Stage(world, economy, shops, polygon, solana)


async def until_stopped(stage: Stage) -> None:
    """Mines a Bitcoin block whenever a calendar waits for one, until Ctrl-C or SIGTERM."""
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop.set)
    confirmed = 0
    while not stop.is_set():
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), BLOCK_INTERVAL_S)
        if (accepted := sum(len(one.digests) for one in stage.world.calendars)) > confirmed:
            confirmed = accepted
            stage.world.mine()
