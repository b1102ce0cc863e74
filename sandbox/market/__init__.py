"""Sellers that take real payments on the sandbox chain, and the economy that runs them."""
