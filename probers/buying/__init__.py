"""Buying from sellers, and proving on chain what was paid."""
