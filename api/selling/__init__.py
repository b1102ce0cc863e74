"""Selling scores over x402. The SDK is slow to import, so routes know only this interface."""

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:  # every command imports the settings in this package
    from api.context import Context
    from api.errors import AnyRequest, ApiError


class Till(Protocol):
    async def ask(self, request: "AnyRequest", context: "Context") -> "ApiError":
        """The 402 that states our terms."""

    async def charge(self, request: "AnyRequest", context: "Context") -> dict[str, str]:
        """Gives the receipt's header, or raises the 402. Nothing after it may fail."""
