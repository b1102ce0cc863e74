"""Solana in the sandbox. It needs the `solana` extra, so only `Economy.add_solana` loads it."""
