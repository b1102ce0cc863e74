"""The cluster over Solana's JSON-RPC, with the shapes and error codes of the Agave validator."""

import base64
import itertools
import json
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from aiohttp import web
from solders.account import Account
from solders.message import MessageV0
from solders.pubkey import Pubkey
from solders.transaction import VersionedTransaction

from sandbox.chain.faults import Faults
from sandbox.solana import cluster as slots
from sandbox.solana.cluster import Cluster, Landed, RejectedError
from sandbox.solana.usdc import DECIMALS, holding
from sandbox.terms import Json

MAINNET = "5eykt4UsFv8P8NJdTREpY1vzqKqZKvdpKuc147dw2N9d"
DEVNET = "EtWTRABZaYq6iMfeYKouRu166VU2xqa1wcaWoxPkrZBG"
MAX_SIGNATURES = 1000
CLEANED_UP, PREFLIGHT_FAILED, NOT_AVAILABLE, SKIPPED = -32001, -32002, -32004, -32007
UNSUPPORTED_VERSION, SLOT_NOT_REACHED = -32015, -32016
NO_SUCH_METHOD, INVALID_PARAMS = -32601, -32602
_BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"


class RefusedError(Exception):
    def __init__(self, code: int, message: str, data: Json | None = None) -> None:
        self.error = {"code": code, "message": message} | ({"data": data} if data else {})


class Rpc:
    """One node. A method takes its parameters in order, and its configuration by name."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.faults = cluster, Faults()
        self.genesis = MAINNET
        self.behind_slots = 0
        self.first_slot = 0  # it has pruned what is older
        self.gap = range(0)  # slots that it never had, as after a restart from a snapshot
        self.calls: Counter[str] = Counter()
        self._methods: dict[str, Callable[..., object]] = {
            "getGenesisHash": lambda: self.genesis,
            "getFirstAvailableBlock": lambda: self.first_slot,
            "getSlot": self._slot,
            "getBlockHeight": lambda **config: slots.height_of(self._slot(**config)),
            "getLatestBlockhash": self._latest_blockhash,
            "getAccountInfo": self._account,
            "getBlock": self._block,
            "getBlocksWithLimit": self._blocks,
            "getSignaturesForAddress": self._signatures,
            "getSignatureStatuses": self._statuses,
            "getTransaction": self._transaction,
            "simulateTransaction": self._simulate,
            "sendTransaction": self._send,
        }

    def application(self) -> web.Application:
        app = self.faults.application()
        app.router.add_post("/{path:.*}", self._handle)
        return app

    async def _handle(self, request: web.Request) -> web.Response:
        call = await request.json()
        reply = {"jsonrpc": "2.0", "id": call.get("id")}
        try:
            reply["result"] = self._answer(call["method"], list(call.get("params") or ()))
        except RefusedError as refused:
            reply["error"] = refused.error
        except (TypeError, ValueError, LookupError):
            reply["error"] = RefusedError(INVALID_PARAMS, "Invalid params").error
        return web.json_response(reply)

    def _answer(self, method: str, params: list[Any]) -> object:
        self.calls[method] += 1
        if method not in self._methods:
            raise RefusedError(NO_SUCH_METHOD, "Method not found")
        config = params.pop() if params and isinstance(params[-1], dict | None) else None
        given = {name: value for name, value in (config or {}).items() if value is not None}
        with self.cluster.lock:
            return self._methods[method](*params, **given)

    def _slot(self, **config: Any) -> int:
        """The newest block that this node has at the commitment asked for."""
        commitment = config.get("commitment", "finalized")
        depth = {"processed": 0, "confirmed": 0, "finalized": slots.FINALITY_SLOTS}[commitment]
        slot = slots.block_by(self.cluster.slot() - self.behind_slots - depth)
        if slot < config.get("minContextSlot", 0):
            message = "Minimum context slot has not been reached"
            raise RefusedError(SLOT_NOT_REACHED, message, {"contextSlot": slot})
        return slot

    def _keeps(self, slot: int, newest: int) -> bool:
        return self.first_slot <= slot <= newest and slot not in self.gap

    def _latest_blockhash(self, **config: Any) -> Json:
        slot = self._slot(**config)
        last = slots.height_of(slot) + slots.BLOCKHASH_BLOCKS
        return _at(slot, {"blockhash": str(slots.blockhash_of(slot)), "lastValidBlockHeight": last})

    def _account(self, address: str, *, encoding: str, **config: Any) -> Json:
        slot = self._slot(**config)
        if not (account := self.cluster.account(Pubkey.from_string(address), slot)):
            return _at(slot, None)
        shown = {
            "data": {"base64": [base64.b64encode(account.data).decode(), encoding]}[encoding],
            "executable": account.executable,
            "lamports": account.lamports,
            "owner": str(account.owner),
            "rentEpoch": account.rent_epoch,
            "space": len(account.data),
        }
        return _at(slot, shown)

    def _block(self, slot: int, **config: Any) -> Json:
        if config["transactionDetails"] != "none":
            raise RefusedError(INVALID_PARAMS, "This node serves blocks without transactions")
        if slot > self._slot(**config):
            raise RefusedError(NOT_AVAILABLE, f"Block not available for slot {slot}")
        if slot < self.first_slot:
            raise RefusedError(CLEANED_UP, f"Block {slot} cleaned up, does not exist on node")
        if slot in self.gap or not slots.has_block(slot):
            raise RefusedError(SKIPPED, f"Slot {slot} was skipped, or missing due to ledger jump")
        parent = slots.block_by(slot - 1)
        return {
            "blockHeight": slots.height_of(slot),
            "blockTime": slots.time_of(slot),
            "blockhash": str(slots.blockhash_of(slot)),
            "parentSlot": parent,
            "previousBlockhash": str(slots.blockhash_of(parent)),
        }

    def _blocks(self, first: int, limit: int, **config: Any) -> list[int]:
        kept = range(max(first, self.first_slot), self._slot(**config) + 1)
        blocks = (slot for slot in kept if slots.has_block(slot) and slot not in self.gap)
        return list(itertools.islice(blocks, limit))

    def _signatures(self, address: str, limit: int = MAX_SIGNATURES, **config: Any) -> list[Json]:
        if not 0 < limit <= MAX_SIGNATURES:
            raise RefusedError(INVALID_PARAMS, f"Invalid limit; max {MAX_SIGNATURES}")
        newest, mentions = self._slot(**config), self.cluster.mentions[Pubkey.from_string(address)]
        found = [one for one in reversed(mentions) if self._keeps(one.slot, newest)]
        ids = [one.id for one in found]
        start = [*ids, config["before"]].index(config["before"]) + 1 if "before" in config else 0
        end = ids.index(config["until"]) if config.get("until") in ids else None
        return [
            {"signature": one.id, "memo": None, "blockTime": slots.time_of(one.slot)}
            | self._status(one)
            for one in found[start:end][:limit]
        ]

    def _status(self, landed: Landed) -> Json:
        level = "finalized" if landed.slot <= self._slot() else "confirmed"
        return {"slot": landed.slot, "err": landed.error, "confirmationStatus": level}

    def _find(self, signature: str, newest: int) -> Landed | None:
        landed = self.cluster.landed.get(signature)
        return landed if landed and self._keeps(landed.slot, newest) else None

    def _statuses(self, signatures: list[str], **config: Any) -> Json:
        newest = self._slot(commitment="processed")
        found = [self._find(signature, newest) for signature in signatures]
        return _at(newest, [one and self._status(one) | _outcome(one) for one in found])

    def _transaction(self, signature: str, encoding: str = "json", **config: Any) -> Json | None:
        if not (landed := self._find(signature, self._slot(**config))):
            return None
        versioned = isinstance(landed.transaction.message, MessageV0)
        if versioned and "maxSupportedTransactionVersion" not in config:
            message = "Transaction version (0) is not supported by the requesting client"
            raise RefusedError(UNSUPPORTED_VERSION, message)
        raw = base64.b64encode(bytes(landed.transaction)).decode()
        return {
            "slot": landed.slot,
            "blockTime": slots.time_of(landed.slot),
            "version": 0 if versioned else "legacy",
            "transaction": {"json": _as_json(landed), "base64": [raw, encoding]}[encoding],
            "meta": _meta(landed),
        }

    def _simulate(self, encoded: str, **config: Any) -> Json:
        error = self.cluster.simulate(decoded(encoded))
        return _at(self._slot(**config), {"err": error, "logs": []})

    def _send(self, encoded: str, **config: Any) -> str:
        transaction = decoded(encoded)
        if not config.get("skipPreflight") and (error := self.cluster.simulate(transaction)):
            message = f"Transaction simulation failed: {json.dumps(error)}"
            raise RefusedError(PREFLIGHT_FAILED, message, {"err": error, "logs": []})
        with suppress(RejectedError):  # a node only passes it on, and never hears of that
            self.cluster.send(transaction)
        return str(transaction.signatures[0])


def decoded(encoded: str) -> VersionedTransaction:
    return VersionedTransaction.from_bytes(base64.b64decode(encoded))


def _at(slot: int, value: object) -> Json:
    return {"context": {"slot": slot}, "value": value}


def _outcome(landed: Landed) -> Json:
    return {"err": landed.error, "status": {"Err": landed.error} if landed.error else {"Ok": None}}


def _as_json(landed: Landed) -> Json:
    message = landed.transaction.message
    header = {
        "numRequiredSignatures": message.header.num_required_signatures,
        "numReadonlySignedAccounts": message.header.num_readonly_signed_accounts,
        "numReadonlyUnsignedAccounts": message.header.num_readonly_unsigned_accounts,
    }
    instructions = [
        {"programIdIndex": x.program_id_index, "accounts": [*x.accounts], "data": _base58(x.data)}
        for x in message.instructions
    ]
    return {
        "signatures": list(map(str, landed.transaction.signatures)),
        "message": {
            "accountKeys": list(map(str, message.account_keys)),
            "header": header,
            "instructions": instructions,
            "recentBlockhash": str(message.recent_blockhash),
        },
    }


def _base58(raw: bytes) -> str:
    number, digits = int.from_bytes(raw), ""
    while number:
        number, digit = divmod(number, 58)
        digits = _BASE58[digit] + digits
    return "1" * (len(raw) - len(raw.lstrip(b"\0"))) + digits


def _meta(landed: Landed) -> Json:
    before, after = ([x.lamports if x else 0 for x in of] for of in (landed.before, landed.after))
    return _outcome(landed) | {
        "fee": sum(before) - sum(after),
        "preBalances": before,
        "postBalances": after,
        "preTokenBalances": _token_balances(landed.before),
        "postTokenBalances": _token_balances(landed.after),
    }


def _token_balances(accounts: list[Account | None]) -> list[Json]:
    return [
        {
            "accountIndex": index,
            "mint": str(held.mint),
            "owner": str(held.owner),
            "uiTokenAmount": {
                "amount": str(held.amount),
                "decimals": DECIMALS,
                "uiAmount": held.amount / 10**DECIMALS,
                "uiAmountString": str(held.amount / 10**DECIMALS),
            },
        }
        for index, account in enumerate(accounts)
        if (held := holding(account))
    ]
