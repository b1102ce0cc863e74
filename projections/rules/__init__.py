"""Scoring rules: pure functions on integers, so every machine gets the same digits."""

RULES_VERSION = 1
"""What a new ledger adopts."""

KNOWN_RULES_VERSIONS = frozenset({1})

DISCLAIMER = (
    "Measurements by this ledger's operator at the stated time. They are evidence, not a "
    "guarantee, an endorsement or financial advice."
)
