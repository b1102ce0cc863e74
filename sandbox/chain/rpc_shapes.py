"""Blocks, transactions, receipts and logs as JSON-RPC spells them."""

from typing import Any

from eth_bloom.bloom import BloomFilter

from sandbox.chain.blocks import Block
from sandbox.chain.evm import BLOCK_GAS_LIMIT
from sandbox.chain.node import NOBODY, Mined

Json = dict[str, Any]
NO_HASH = "0x" + "00" * 32


def data(raw: bytes) -> str:
    return "0x" + raw.hex()


def gas_price(mined: Mined) -> int:
    """The base fee is zero, so only the tip is paid."""
    return int(min(mined.transaction.max_priority_fee_per_gas, mined.transaction.max_fee_per_gas))


def _place(mined: Mined) -> Json:
    return {
        "blockHash": data(mined.block.hash),
        "blockNumber": hex(mined.block.number),
        "transactionIndex": "0x0",
    }


def _parties(mined: Mined) -> Json:
    sent = mined.transaction
    return {
        "from": data(sent.sender),
        "to": data(sent.to) if sent.to else None,
        "type": hex(sent.type_id or 0),
    }


def _bloom(held: list[Mined]) -> str:
    logs = [entry for mined in held for entry in mined.outcome.logs]
    bloom = BloomFilter.from_iterable(part for e in logs for part in (e.address, *e.topics))
    return data(int(bloom).to_bytes(256))


def log(mined: Mined, index: int) -> Json:
    entry = mined.outcome.logs[index]
    return _place(mined) | {
        "address": data(entry.address),
        "topics": [data(topic) for topic in entry.topics],
        "data": data(entry.data),
        "blockTimestamp": hex(mined.block.timestamp),
        "transactionHash": mined.hash,
        "logIndex": hex(index),
        "removed": False,
    }


def transaction(mined: Mined) -> Json:
    sent = mined.transaction
    return {
        **_place(mined),
        **_parties(mined),
        "hash": mined.hash,
        "chainId": hex(sent.chain_id),
        "nonce": hex(sent.nonce),
        "gas": hex(sent.gas),
        "gasPrice": hex(gas_price(mined)),
        "value": hex(sent.value),
        "input": data(sent.data),
        "v": hex(sent.y_parity if sent.type_id else sent.v),
        "r": hex(sent.r),
        "s": hex(sent.s),
    }


def receipt(mined: Mined) -> Json:
    outcome = mined.outcome
    return {
        **_place(mined),
        **_parties(mined),
        "transactionHash": mined.hash,
        "status": hex(outcome.succeeded),
        "gasUsed": hex(outcome.gas_used),
        "cumulativeGasUsed": hex(outcome.gas_used),
        "effectiveGasPrice": hex(gas_price(mined)),
        "contractAddress": data(outcome.created) if outcome.created else None,
        "logs": [log(mined, index) for index in range(len(outcome.logs))],
        "logsBloom": _bloom([mined]),
    }


def block(header: Block, parent: Block | None, held: list[Mined], full: bool) -> Json:
    uncomputed = ("stateRoot", "transactionsRoot", "receiptsRoot", "sha3Uncles", "mixHash")
    return dict.fromkeys(uncomputed, NO_HASH) | {
        "number": hex(header.number),
        "hash": data(header.hash),
        "parentHash": data(parent.hash) if parent else NO_HASH,
        "timestamp": hex(header.timestamp),
        "transactions": [transaction(mined) if full else mined.hash for mined in held],
        "gasLimit": hex(BLOCK_GAS_LIMIT),
        "gasUsed": hex(sum(mined.outcome.gas_used for mined in held)),
        "baseFeePerGas": "0x0",
        "difficulty": "0x0",
        "extraData": "0x",
        "logsBloom": _bloom(held),
        "miner": NOBODY,
        "nonce": data(bytes(8)),
        "size": "0x0",
        "uncles": [],
    }
