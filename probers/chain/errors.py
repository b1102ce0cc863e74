"""How a chain read fails.

No message holds the RPC's URL, which often contains an API key, or the provider's own words, which
may repeat it.
"""

from ledger.errors import ProbelogError, UsageError


class ChainUnreadable(ProbelogError):
    """The answer is unknown, which is never the same as absent."""

    may_pass = True  # whether waiting could help


class RateLimited(ChainUnreadable):
    """The provider wants fewer requests."""


class NotReached(ChainUnreadable):
    """The node that answered does not have this block yet."""


class CallRefused(ChainUnreadable):
    """The provider was reached, and refused this request."""

    may_pass = False


class NoHistory(CallRefused):
    """The provider no longer keeps this block, or its state."""


class NoLogs(CallRefused):
    """The provider serves no logs, or too few blocks of them at a time for this search."""


class Reverted(CallRefused):
    """The contract refused the call."""


class NoProvider(UsageError, ChainUnreadable):
    """The settings name none for this chain."""


class WrongChain(ChainUnreadable):
    """The provider serves another chain than the one that it was named for."""

    may_pass = False


class WrongToken(ChainUnreadable):
    """The token on chain is not as the settings describe it."""

    may_pass = False
