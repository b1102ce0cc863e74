"""`probelog.toml`, typed. An unknown key or a bad value is refused by name.

`${NAME}` in any text stands for that environment variable. What a URL holds beyond its host is
taken for a secret, and masked from the moment that the file is read.
"""

import json
import os
import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from string import Template
from typing import Annotated

import msgspec
from msgspec import Meta

from anchoring.settings import AnchoringSettings, WitnessingSettings
from api.accountability.settings import KeylessSettings
from api.accounts.settings import AccountSettings
from api.pages.settings import SiteSettings
from api.selling.settings import SellingSettings
from api.settings import ApiSettings
from ledger.config import URL_PATTERN, Section
from ledger.errors import UsageError
from ledger.events.tokens import BASE_TOKEN, Network
from ledger.masking import hide, hide_own_variables
from probers.buying.settings import BuyingSettings
from probers.chain.settings import NO_SOLANA, ChainSettings, PayingChain, paying_with, token_problem
from probers.checking.settings import JudgeSettings
from probers.settings import CatalogSettings, NetworkSettings, ProbingSettings
from probers.wallets.settings import CounterpartySettings
from projections.rules.networks import BASE, network_title

COPIES_FOLDER = "copies"
BACKUPS_FOLDER = "backups"  # inside it
FILE_NAME = "probelog.toml"
_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
_PUBLISHED = ("site.", "api.public_url")  # printed on pages, so no secret


class StorageSettings(Section, frozen=True):
    """Where the data lives, and where its copies go."""

    url: str = "sqlite:"
    copies: str = ""
    keep_backups: Annotated[int, Meta(ge=1, le=1000)] = 3

    def place(self, data: Path) -> Path:
        """The folder of the copies. A relative path starts at the data folder."""
        return data / Path(self.copies or COPIES_FOLDER).expanduser()

    def __repr__(self) -> str:
        return "StorageSettings(...)"  # the URL may hold a password


class Settings(Section, frozen=True):
    catalog: CatalogSettings = CatalogSettings()
    network: NetworkSettings = NetworkSettings()
    probing: ProbingSettings = ProbingSettings()
    anchoring: AnchoringSettings = AnchoringSettings()
    witnessing: WitnessingSettings = WitnessingSettings()
    api: ApiSettings = ApiSettings()
    site: SiteSettings = SiteSettings()
    chain: ChainSettings = ChainSettings()
    chains: Annotated[tuple[PayingChain, ...], Meta(max_length=32)] = ()
    buying: BuyingSettings = BuyingSettings()
    judge: JudgeSettings = JudgeSettings()
    selling: SellingSettings = SellingSettings()
    counterparties: CounterpartySettings = CounterpartySettings()
    accounts: AccountSettings = AccountSettings()
    keyless: KeylessSettings = KeylessSettings()
    storage: StorageSettings = StorageSettings()

    @property
    def networks(self) -> dict[Network, PayingChain]:
        """Base and each of `chains`, whether or not it has a provider."""
        return {one.network: one for one in (paying_with(BASE_TOKEN, self.chain), *self.chains)}

    @property
    def paying(self) -> list[PayingChain]:
        """Those that we buy on. Beside others, one with no budget is not, nor Base with no RPC."""
        base, *others = self.networks.values()
        named = [base, *others] if base.urls or not others else others
        return [one for one in named if self.buying.budget_on(one.network)] or named


def _chain_problem(chain: PayingChain, chains: Sequence[PayingChain]) -> str | None:
    if chain.network == BASE:
        return "Base is set in [chain], and needs no table here."
    if sum(other.network == chain.network for other in chains) > 1:
        return f"{network_title(chain.network)} has two tables. Keep one."
    if chain.network.startswith("solana:") and not find_spec("solders"):
        return NO_SOLANA
    return token_problem(chain.money)


def load_settings(folder: Path) -> Settings:
    hide_own_variables(os.environ)
    path = folder / FILE_NAME
    try:
        written = tomllib.loads(path.read_text("utf-8-sig"))
        _keep_to_owner(path)
        settings = msgspec.convert(_filled(written, ""), Settings)
    except OSError as error:
        raise UsageError(f"Could not read {path}: {error.strerror}.") from error
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from error
    except msgspec.ValidationError as error:
        raise UsageError(f"{path}: {_in_toml_terms(str(error))}") from error
    for chain in settings.chains:
        if problem := _chain_problem(chain, settings.chains):
            raise UsageError(f"{path}: [[chains]] has a bad value. {problem}")
    return settings


def _keep_to_owner(path: Path) -> None:
    """Takes others' access away, unless the folder's owner might be one of those others."""
    with suppress(OSError):  # a read-only folder still opens, and `doctor` says what is left
        file = path.stat()
        if file.st_mode & 0o077 and file.st_uid == path.parent.stat().st_uid:
            path.chmod(file.st_mode & 0o700)


def _filled(value: object, setting: str) -> object:
    """The value with its variables filled in, and its secrets hidden."""
    if isinstance(value, dict):
        return {key: _filled(item, f"{setting}.{key}".lstrip(".")) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, setting) for item in value]
    if not isinstance(value, str):
        return value
    text = _VARIABLE.sub(lambda named: _variable(named[1], setting), value)
    if "://" in text and not setting.startswith(_PUBLISHED):
        for secret in (text, *(_variable(name, setting) for name in _VARIABLE.findall(value))):
            hide(secret)
    return text


def _variable(name: str, setting: str) -> str:
    if value := os.environ.get(name, "").strip():
        return value
    table, _, key = setting.partition(".")
    raise UsageError(
        f"[{table}] {key} in {FILE_NAME} needs the environment variable {name}. Set it."
    )


def _in_toml_terms(message: str) -> str:
    problem, _, where = message.partition(" - at `$.")
    table, _, key = where.rstrip("`").partition(".")
    table = re.sub(r"^(\w+)\[\d+\]$", r"[\1]", table)  # one of a list of tables
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        name = f"[{table}] {key + '.' if key else ''}{unknown[1]}" if table else unknown[1]
        return f"there is no setting {name}. Correct or remove it."
    problem = problem.replace(
        f"`str` matching regex {URL_PATTERN!r}", "an http(s) URL with a valid host and port"
    )
    return f"{f'[{table}] {key}'.strip()} has a bad value. {problem.rstrip('.')}."


def initial_settings(*, offline: bool, rehearse: bool = False) -> str:
    """The commented file that `init` writes: the only place that names outside services.

    In `settings.template`, a line that begins with `+` names one, and `offline` leaves it out.
    One that begins with `?` is a comment, except to `rehearse`, which also spends no real money.
    """
    from opentimestamps.calendar import DEFAULT_AGGREGATORS, DEFAULT_CALENDAR_WHITELIST

    lines = (files(__package__) / "settings.template").read_text("utf-8").split("\n")
    written = []
    for marked in lines:
        line = marked.removeprefix("?")
        line = _without_service(line) if offline else line.removeprefix("+")
        is_off = marked.startswith("?") and not (rehearse or line.startswith("#"))
        written.append(f"# {line}" if is_off else line)
    allowed = sorted(url.geturl() for url in DEFAULT_CALENDAR_WHITELIST)
    return Template("\n".join(written)).safe_substitute(
        daily_budget=0 if rehearse else BuyingSettings().daily_budget_usdc,
        calendars=json.dumps(DEFAULT_AGGREGATORS, indent=4),
        upgrade_from=json.dumps(allowed, indent=4),
    )


def _without_service(line: str) -> str:
    if not line.startswith("+"):
        return line
    key, _, value = line[1:].partition(" = ")
    return f'# {key} = ""' if value.startswith('"') or key.endswith("_url") else f"{key} = []"
