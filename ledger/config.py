"""What the tables of `probelog.toml` are made of. Each package declares those that it reads."""

from typing import Annotated

from msgspec import Meta, Struct

_HOST = r"(\[[0-9A-Fa-f:.]+\]|[^\s/:@?#\[\]]+)"
_PORT = r"(\*|[1-5]?\d{1,4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5])"  # * is for upgrade_from
URL_PATTERN = rf"^https?://([^\s/]*@)?{_HOST}(:{_PORT})?([/?#]\S*)?\Z"

ServiceUrl = Annotated[str, Meta(pattern=URL_PATTERN)]
"""An address that the operator configured, and that is therefore trusted."""


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    """No default names an outside service: a setting that is absent contacts nobody."""
