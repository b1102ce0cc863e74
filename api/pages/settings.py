"""The settings of the public site."""

from typing import Annotated

from msgspec import Meta, field

from ledger.config import Section, ServiceUrl

PageName = Annotated[str, Meta(pattern="^[a-z][a-z0-9-]{0,39}$")]


class SiteSettings(Section, frozen=True):
    operator: str = ""
    contact: str = ""
    citation_terms: str = ""
    source_url: ServiceUrl | None = None  # where visitors get the `probelog` command
    legal: dict[PageName, str] = field(default_factory=dict)  # Markdown files, by page name
    transaction_url: ServiceUrl | None = None  # followed by the hash of a transaction on Base
    block_url: ServiceUrl | None = None  # followed by the height of a Bitcoin block
