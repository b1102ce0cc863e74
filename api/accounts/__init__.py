"""Customers: private data, outside the ledger."""
