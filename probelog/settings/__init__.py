"""`probelog.toml`, typed. An unknown key or a bad value is refused by name."""

import re
import tomllib
from pathlib import Path

import msgspec

from anchoring.settings import AnchoringSettings, WitnessingSettings
from api.accountability.settings import KeylessSettings
from api.accounts.settings import AccountSettings
from api.pages.settings import SiteSettings
from api.selling.settings import SellingSettings
from api.settings import ApiSettings
from ledger.config import URL_PATTERN, Section
from ledger.errors import UsageError
from probers.buying.settings import BuyingSettings
from probers.chain.settings import ChainSettings
from probers.checking.settings import JudgeSettings
from probers.settings import CatalogSettings, NetworkSettings, ProbingSettings
from probers.wallets.settings import CounterpartySettings

FILE_NAME = "probelog.toml"


class StorageSettings(Section, frozen=True):
    url: str = "sqlite:"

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
    buying: BuyingSettings = BuyingSettings()
    judge: JudgeSettings = JudgeSettings()
    selling: SellingSettings = SellingSettings()
    counterparties: CounterpartySettings = CounterpartySettings()
    accounts: AccountSettings = AccountSettings()
    keyless: KeylessSettings = KeylessSettings()
    storage: StorageSettings = StorageSettings()


def load_settings(folder: Path) -> Settings:
    path = folder / FILE_NAME
    try:
        return msgspec.convert(tomllib.loads(path.read_text("utf-8-sig")), Settings)
    except OSError as error:
        raise UsageError(f"Could not read {path}: {error.strerror}.") from error
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from error
    except msgspec.ValidationError as error:
        raise UsageError(f"{path}: {_in_toml_terms(str(error))}") from error


def _in_toml_terms(message: str) -> str:
    problem, _, where = message.partition(" - at `$.")
    table, _, key = where.rstrip("`").partition(".")
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        name = f"[{table}] {key + '.' if key else ''}{unknown[1]}" if table else unknown[1]
        return f"there is no setting {name}. Correct or remove it."
    problem = problem.replace(
        f"`str` matching regex {URL_PATTERN!r}", "an http(s) URL with a valid host and port"
    )
    return f"{f'[{table}] {key}'.strip()} has a bad value. {problem.rstrip('.')}."
