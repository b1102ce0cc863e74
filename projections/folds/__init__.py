"""Folds: plain functions from a state and an entry to the next state, one module for each."""

from typing import Any

from projections.folds import (
    adoptions,
    attempts,
    base,
    blocklist,
    claims,
    corrections,
    digests,
    endpoints,
    exclusions,
    news,
    outages,
    outcomes,
    probe_hours,
    purchases,
    routed,
    sources,
    spending,
    templates,
    vantages,
    verdicts,
    wallet_payments,
)

PROJECTIONS: tuple[base.Projection[Any], ...] = (
    # Endpoints
    endpoints.ENDPOINTS,
    sources.SOURCES,
    exclusions.EXCLUSIONS,
    probe_hours.PROBE_HOURS,
    vantages.VANTAGES,
    # Each day's news
    news.NEWS,
    news.RATINGS,
    # Our purchases
    purchases.PURCHASES,
    attempts.ATTEMPTS,
    spending.SPENDING,
    outages.OUTAGES,
    templates.TEMPLATES,
    # Wallets, payees and agents
    *verdicts.FOLDS,
    *wallet_payments.FOLDS,
    *blocklist.FOLDS,
    routed.ROUTED,
    # Our own record
    adoptions.ADOPTIONS,
    outcomes.OUTCOMES,
    outcomes.LABELS,
    claims.CLAIMS,
    claims.DISPUTES,
    corrections.CORRECTIONS,
    corrections.CORRECTED,
    digests.DIGESTS,
)
"""Everything that the runner keeps."""
