"""Paying on Solana. It needs the `solana` extra, so it is loaded only when it is configured."""
