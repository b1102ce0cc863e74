"""Keeps the ledger in a database. Everything above `database.py` is the same on any backend."""
