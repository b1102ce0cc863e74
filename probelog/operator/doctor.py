"""Tries everything that a deployment depends on, and says what to fix.

`probelog doctor` prints the findings. `serve` runs the same checks as a job, for health.
"""

import asyncio
import os
import shutil
from collections.abc import Awaitable, Callable, Container, Iterator
from functools import partial
from typing import Literal
from weakref import WeakKeyDictionary

import structlog
from msgspec import Struct

from ledger.days import DAY_MS, HOUR_MS, SECOND_MS, to_iso
from ledger.errors import ProbelogError
from ledger.events.tokens import worth
from ledger.masking import masked
from ledger.storage.appender import MAX_CLOCK_JUMP_MS
from ledger.storage.log import Ledger
from ledger.text import clean
from probelog.deployment import Deployment
from probelog.jobs.copies import MAX_BACKUP_AGE_MS, MAX_EXPORT_AGE_MS, last_copies
from probelog.jobs.sanctions import OVERDUE_AFTER_MS, last_refresh
from probelog.jobs.schedule import DOCTOR
from probelog.operator.sanctions import sanctions_lists
from probelog.operator.service_checks import Check, Doubt, Off, Services
from probelog.service.board import Problem, record_findings
from probelog.settings import FILE_NAME, Settings
from probelog.wiring import open_operator_client, open_paying
from probers.buying.chains import kind_of, wallet_for
from probers.buying.settings import in_usdc
from probers.buying.stops import check_clock, check_disk
from probers.chain.settings import PayingChain, rpc_setting
from probers.outbound.failures import CLOCK_TOLERANCE_S
from projections.rules.networks import BASE, network_name, network_title

CHECK_DEADLINE_S = 90
EXAMINE_EVERY_MS = 6 * HOUR_MS
MAX_FINDING_CHARS = 400
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")
_ONE_IS_ENOUGH = ("control", "rpc", "calendar")
_WATCHED_BY_OTHER_JOBS = ("ledger", "wallet", "forecast", "blocklist", "backup", "export")

State = Literal["ok", "off", "warn", "fail"]

log = structlog.get_logger()


class Finding(Struct, frozen=True):
    check: str
    target: str
    state: State
    finding: str
    fix: str  # empty where the finding holds it, or all is well


# When each deployment of this process was last examined in full, and what is known since.
_examined: WeakKeyDictionary[Ledger, tuple[int, list[Finding]]] = WeakKeyDictionary()


async def examine(deployment: Deployment, skip: Container[str] = ()) -> list[Finding]:
    """The services are asked side by side. The machine comes after, as they tell it the time."""
    found: list[Finding] = []
    async with open_operator_client(deployment) as client:
        services = Services(deployment, client)
        for checks in (services.checks(), _Machine(deployment, services).checks()):
            found += await asyncio.gather(*(_run(one) for one in checks if one.name not in skip))
    return found + [off for off in switched_off(deployment.settings) if off.check not in skip]


async def examine_for_health(deployment: Deployment) -> None:
    """Everything at the start and every few hours. In between, only what had failed."""
    now = deployment.ledger.clock()
    at, known = _examined.get(deployment.ledger, (0, []))
    if not 0 <= now - at < EXAMINE_EVERY_MS:
        at, known = now, []
    settled = {f.check for f in known} - {f.check for f in known if f.state == "fail"}
    fresh = await examine(deployment, skip={*settled, *_WATCHED_BY_OTHER_JOBS})
    for one in fresh:
        if one.state in ("warn", "fail") and one not in known:
            say = log.warning if one.state == "fail" else log.info
            say("doctor.found", check=one.check, finding=one.finding, fix=one.fix)
    found = [one for one in known if one.check in settled] + fresh
    _examined[deployment.ledger] = at, found
    spared = {
        one.check for one in found if one.check.startswith(_ONE_IS_ENOUGH) and one.state != "fail"
    }
    failed = [one for one in found if one.state == "fail"]
    await record_findings(
        deployment,
        DOCTOR.name,
        problems=[_for_health(one) for one in failed if one.check not in spared],
        warnings=[_for_health(one) for one in failed if one.check in spared],
    )


def _for_health(found: Finding) -> Problem:
    return Problem(
        f"The {found.check} check fails. `probelog doctor` gives the cause and the fix.",
        f"{found.target} {found.finding} {found.fix}",
    )


async def _run(check: Check) -> Finding:
    state: State
    try:
        async with asyncio.timeout(CHECK_DEADLINE_S):
            state, said, fix = "ok", await check.ask(), ""
    except Off as off:
        state, said, fix = "off", off.finding, off.fix
    except Doubt as doubt:
        state, said, fix = "warn", doubt.finding, doubt.fix
    except TimeoutError:
        state, said, fix = "fail", f"It took over {CHECK_DEADLINE_S} seconds.", check.fix
    except (ProbelogError, OSError) as error:
        state, said, fix = "fail", str(error), check.fix
    except Exception as error:  # one odd answer must not hide the other findings
        state, said, fix = "fail", f"The check broke off: {error!r}.", check.fix
    target, said = (clean(masked(text), MAX_FINDING_CHARS) for text in (check.target, said))
    return Finding(check.name, target, state, said, fix)


def switched_off(settings: Settings) -> list[Finding]:
    """The features that these settings leave off, each with the way to switch it on."""
    counterparties, anchoring = settings.counterparties, settings.anchoring
    features = [
        ("catalog", settings.catalog.sources, "No catalog is synced.", "[catalog] sources"),
        (
            "control",
            settings.network.control_urls,
            "An outage of ours cannot be told from a seller's.",
            "[network] control_urls",
        ),
        ("rpc", settings.chain.urls, "Nothing is bought or read on Base.", "[chain] rpc_url"),
        *(
            (
                f"rpc {network_name(one.network)}",
                one.urls,
                f"Nothing is bought on {network_title(one.network)}.",
                rpc_setting(one.network),
            )
            for one in settings.chains
        ),
        (
            "explorer",
            counterparties.explorer_url,
            "No wallet's history is read, so no verdict on a wallet is ALLOW.",
            "[counterparties] explorer_url",
        ),
        (
            "sanctions",
            counterparties.sanctions_url,
            "No sanctions list is kept fresh.",
            "[counterparties] sanctions_url",
        ),
        ("calendar", anchoring.calendars, "No day is timestamped.", "[anchoring] calendars"),
        ("bitcoin", anchoring.bitcoin, "No timestamp is verified.", "[anchoring] bitcoin"),
        (
            "witness",
            settings.witnessing.witnesses,
            "Nobody cosigns checkpoints.",
            "[witnessing] witnesses",
        ),
        ("facilitator", settings.selling.pay_to, "Scores are not sold.", "[selling] pay_to"),
        ("judge", settings.judge.url, "No model rates answers.", "[judge] url and model"),
        (
            "prices",
            settings.judge.coingecko_url,
            "Price feeds are not compared with CoinGecko.",
            "[judge] coingecko_url",
        ),
    ]
    return [
        Finding(name, "", "off", loss, f"Set {setting}.")
        for name, value, loss, setting in features
        if not value
    ]


class _Machine:
    """The checks of this machine and its data. Each error holds its own fix."""

    def __init__(self, deployment: Deployment, services: Services) -> None:
        self._deployment = deployment
        self._services = services

    def checks(self) -> Iterator[Check]:
        asks: dict[str, Callable[[], Awaitable[str]]] = {
            "ledger": self._ledger,
            "clock": self._clock,
            "disk": self._disk,
            "settings": self._settings,
            "forecast": self._forecast,
            "blocklist": self._blocklist,
            "copies": self._copies,
            "backup": partial(self._age, "backup", MAX_BACKUP_AGE_MS),
            "export": partial(self._age, "export", MAX_EXPORT_AGE_MS),
        }
        if self._services.surveys:
            yield Check("logs", "", "", self._logs)
        for name, ask in asks.items():
            yield Check(name, "", "", ask)
            if name == "settings":
                for chain in self._deployment.settings.paying:
                    target = "" if chain.network == BASE else network_title(chain.network)
                    yield Check("wallet", target, "", partial(self._wallet, chain))

    async def _logs(self) -> str:
        if all((found.logs_s or 0) < DAY_MS // SECOND_MS for found in self._services.surveys):
            raise Doubt(
                "No provider served logs a day old. Payments are resolved without them, but a "
                "restore and an audit need them.",
                "Add a provider that serves them to [chain] rpc_url.",
            )
        return "A provider serves the old logs that a restore and an audit need."

    async def _ledger(self) -> str:
        if why := await self._deployment.ledger.halted():
            raise ProbelogError(why)
        return f"It holds {await self._deployment.ledger.size():,} entries, and is not halted."

    async def _clock(self) -> str:
        ledger, services = self._deployment.ledger, self._services
        now, last_at = ledger.clock(), (await ledger.last()).at
        ahead_s = min(services.clock_ahead_s, key=abs, default=0)
        if abs(ahead_s) > CLOCK_TOLERANCE_S:
            raise ProbelogError(
                f"It is {abs(ahead_s):,.0f} seconds {'ahead of' if ahead_s > 0 else 'behind'} the "
                "control URLs'. Set it right, and keep it so with NTP."
            )
        if services.heads and not services.clock_ahead_s:
            closest = min(services.heads, key=lambda seen: seen[0] - seen[1].time * SECOND_MS)
            check_clock(*closest, BASE)
        if now - last_at > MAX_CLOCK_JUMP_MS:
            raise ProbelogError(
                f"It is over {MAX_CLOCK_JUMP_MS // DAY_MS} days past the last entry, so nothing is "
                "appended. Set it right or, if it is, run `probelog confirm-clock`."
            )
        if last_at - now > CLOCK_TOLERANCE_S * SECOND_MS:
            raise Doubt(
                f"It is behind the last entry, of {to_iso(last_at)}.",
                "Set it right or, if it is, wait: entries keep that time until then.",
            )
        if not (services.clock_ahead_s or services.heads):
            raise Off("No service told the time, so it was not compared.")
        return f"It agrees with {'the control URLs' if services.clock_ahead_s else 'Base'}."

    async def _disk(self) -> str:
        folder = self._deployment.folder
        check_disk(folder, self._deployment.settings.buying)
        return f"{shutil.disk_usage(folder).free / 2**30:,.1f} GiB are free."

    async def _settings(self) -> str:
        path = self._deployment.folder / FILE_NAME
        if path.stat().st_mode & 0o007:
            raise Doubt(f"Anyone here may read {FILE_NAME}.", f"Run `chmod o= {path}`.")
        if named := sorted(name for name in os.environ if name.lower() in _PROXY_VARIABLES):
            raise Doubt(
                f"{', '.join(named)} is set, and Probelog uses no proxy.",
                "Let this machine connect directly.",
            )
        return f"{FILE_NAME} is valid, and closed to other users."

    async def _wallet(self, paying: PayingChain) -> str:
        deployment, network = self._deployment, paying.network
        spending, budget = (
            await deployment.spending(),
            deployment.settings.buying.budget_on(network),
        )
        held, enrolled = wallet_for(network), spending.wallet_on(network) if paying.urls else None
        if not (address := held.address if held else enrolled):
            variable = kind_of(network).key_variable
            raise Off("Nothing is bought.", f"Set {variable} to a funded wallet of its own.")
        async with open_paying(deployment, paying.money) as chain:
            balance = worth(await chain.balance(address), paying.decimals)
        holds = f"{address} holds {in_usdc(balance)} USDC"
        fix = f"Send it USDC on {network_title(network)}."
        if spending.paused_at is not None:
            raise Doubt(f"{holds}, and buying is paused.", "Run `probelog buy --resume`.")
        if budget and not balance:
            raise ProbelogError(f"{holds}. {fix}")
        if balance < budget:
            raise Doubt(f"{holds}, less than a day's budget.", fix)
        return f"{holds}."

    async def _forecast(self) -> str:
        from probelog.jobs.buy import forecast_buying  # its imports are slow

        if not (expected := await forecast_buying(self._deployment)).hosts:
            raise Off("No listed endpoint can be bought.", "`probelog buy --dry-run` says why.")
        return expected.summary

    async def _blocklist(self) -> str:
        deployment = self._deployment
        async with deployment.projections.current() as view:
            held = sum(map(len, (await sanctions_lists(view)).values()))
        holds = f"The sanctions lists hold {held:,} addresses."
        if deployment.settings.counterparties.sanctions_url:
            if (last := await last_refresh(deployment)) is None:
                raise Doubt(f"{holds} OFAC's has not been read yet.", "`probelog serve` reads it.")
            holds += f" OFAC's was read at {to_iso(last.at)}."
            if deployment.ledger.clock() - last.at > OVERDUE_AFTER_MS:
                raise Doubt(holds, "`probelog serve` reads it, and logs why if it cannot.")
        elif not held:
            raise Off("No sanctions list is loaded.", "Load one with `probelog sanctions FILE`.")
        return holds

    async def _copies(self) -> str:
        last = await last_copies(self._deployment)
        if last.problem:
            raise ProbelogError(last.problem)
        if not last.other_disk:
            raise Doubt(
                f"They go to {last.place}, and would be lost with the ledger's disk.",
                "Set [storage] copies to a folder on another disk.",
            )
        return f"They go to {last.place}, on another disk."

    async def _age(self, copy: str, max_age_ms: int) -> str:
        last = await last_copies(self._deployment)
        at = last.backup_at if copy == "backup" else last.export_at
        if at is None:
            raise Doubt("None has been made yet.", "`probelog serve` makes them.")
        age_ms = self._deployment.ledger.clock() - at
        made = f"The last was made {age_ms / HOUR_MS:,.1f} hours ago, at {to_iso(at)}."
        if age_ms > max_age_ms:
            raise Doubt(made, "`probelog serve` makes them, and logs why if it cannot.")
        return made
