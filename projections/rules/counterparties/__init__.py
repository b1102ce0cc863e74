"""Scores of wallets, payees and agents. docs/counterparties.md gives the method."""
