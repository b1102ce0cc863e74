"""Reading Base over JSON-RPC. Only `reader` imports web3, which is slow to load."""
