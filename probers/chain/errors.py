"""How a chain read fails. No message holds the RPC's URL, which often contains an API key."""

from ledger.errors import ProbelogError


class ChainUnreadable(ProbelogError):
    """The answer is unknown, which is never the same as absent."""


class CallRefused(ChainUnreadable):
    """The provider was reached, and refused this request."""


class Reverted(CallRefused):
    """The contract refused the call."""


class WrongChain(ChainUnreadable):
    """The provider serves another chain than Base."""
