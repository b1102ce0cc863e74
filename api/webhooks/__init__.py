"""Signed webhooks, delivered at least once from an outbox in the private database."""
