"""Selling scores over x402."""
