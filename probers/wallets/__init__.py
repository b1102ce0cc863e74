"""Reading wallets and agents."""
