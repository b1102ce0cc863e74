"""Sealing days, timestamping them at calendars, and checking the proofs against Bitcoin."""
