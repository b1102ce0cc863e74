"""Ask Probelog before money moves."""

from probelog_client.answers import Decision, Endpoint, Quote, Score, Service, Verdict
from probelog_client.client import AsyncProbelog, Probelog
from probelog_client.errors import (
    ApiError,
    PaymentDenied,
    PaymentRequired,
    ProbelogError,
    Unreachable,
    Unverified,
)
from probelog_client.gate import RequestGate
from probelog_client.guard import AsyncSpendGuard, SpendGuard
from probelog_client.paying import async_paying_client, paying_client
from probelog_client.policy import Policy
from probelog_client.signatures import verify_inclusion, verify_signed

__all__ = [
    "ApiError",
    "AsyncProbelog",
    "AsyncSpendGuard",
    "Decision",
    "Endpoint",
    "PaymentDenied",
    "PaymentRequired",
    "Policy",
    "Probelog",
    "ProbelogError",
    "Quote",
    "RequestGate",
    "Score",
    "Service",
    "SpendGuard",
    "Unreachable",
    "Unverified",
    "Verdict",
    "async_paying_client",
    "paying_client",
    "verify_inclusion",
    "verify_signed",
]
