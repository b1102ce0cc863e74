"""Buying. `purchase` takes one from offer to answer, and `reconciling` finds its fate on chain."""
