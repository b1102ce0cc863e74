"""Everything that this package raises on purpose is a ProbelogError."""


class ProbelogError(Exception):
    """Raised as itself for an argument or setting that cannot be used."""


class Unreachable(ProbelogError):
    """The oracle gave no answer."""


class Unverified(ProbelogError):
    """The answer is malformed, is not signed by the pinned key, or is about something else."""


class ApiError(ProbelogError):
    """The oracle answered with an error. `code` is empty if something else answered for it."""

    def __init__(self, status: int, code: str, reason: str) -> None:
        super().__init__(f"Probelog answered {status} {code}".rstrip() + f": {reason}")
        self.status, self.code = status, code


class PaymentRequired(ApiError):
    """This deployment sells scores. `terms` is its PAYMENT-REQUIRED header."""

    def __init__(self, code: str, reason: str, terms: str) -> None:
        super().__init__(402, code, reason)
        self.terms = terms


class PaymentDenied(ProbelogError):
    """The policy forbids this payment. `reasons` are the oracle's codes, where it gave any.

    `alternative` is the URL of a similar service that delivers. Its seller chose that text.
    """

    def __init__(
        self,
        code: str,
        explanation: str,
        reasons: tuple[str, ...] = (),
        alternative: str | None = None,
    ) -> None:
        advice = f" A similar service delivers: {alternative}" if alternative else ""
        super().__init__(f"Payment denied ({code}): {explanation}{advice}")
        self.code, self.reasons, self.alternative = code, reasons, alternative
