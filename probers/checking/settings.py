"""The settings of the L3 judge and of ground-truth presets."""

from typing import Annotated

from msgspec import Meta

from ledger.config import Section, ServiceUrl


class JudgeSettings(Section, frozen=True):
    url: ServiceUrl | None = None
    model: Annotated[str, Meta(max_length=200)] = ""
    timeout_seconds: Annotated[int, Meta(ge=1, le=600)] = 60
    coingecko_url: ServiceUrl | None = None

    def __post_init__(self) -> None:
        if self.url and not self.model.strip():
            raise ValueError("With a url, it needs a model too")
