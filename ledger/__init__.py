"""The append-only record: events, their hash chain and Merkle tree, checkpoints and storage."""
