"""Unpaid probes: targets in, events out. Nothing here reads or writes a ledger."""
