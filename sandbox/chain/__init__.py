"""A stand-in for Base: a real EVM, USDC, the ERC-8004 registries, JSON-RPC and an explorer."""
