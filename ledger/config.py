"""What the tables of `probelog.toml` are made of. Each package declares those that it reads."""

from typing import Annotated

from msgspec import Meta, Struct

ServiceUrl = Annotated[str, Meta(pattern=r"^https?://[^\s/]+\S*$")]
"""An address that the operator configured, and that is therefore trusted."""


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    """No default names an outside service: a setting that is absent contacts nobody."""
