"""The official x402 facilitator on the sandbox chain, over HTTP, for protocol versions 1 and 2."""

import asyncio
from typing import Any

from aiohttp import web
from eth_abi import abi as eth_abi
from x402 import x402FacilitatorSync
from x402.mechanisms.evm.exact.facilitator import ExactEvmScheme
from x402.mechanisms.evm.exact.v1.facilitator import ExactEvmSchemeV1
from x402.mechanisms.evm.types import TransactionReceipt
from x402.mechanisms.evm.verify import verify_typed_data_strict
from x402.schemas import SchemeNotFoundError, parse_payment_payload, parse_payment_requirements

from sandbox.chain import rpc_shapes, usdc
from sandbox.chain.faults import Faults
from sandbox.chain.networks import BASE
from sandbox.chain.node import Chain, calldata
from sandbox.chain.usdc import RELAYER
from sandbox.chain.wallet import address_bytes

Abi = list[dict[str, Any]]


class Relayer:
    """The x402 SDK's `FacilitatorEvmSigner`, wired straight to the chain.

    The SDK's web3 signer works over the JSON-RPC server too, at several times the cost. Going
    direct also gives the facilitator a node of its own, so that sellers still settle while a
    buyer's is down.
    """

    def __init__(self, chain: Chain) -> None:
        self._chain = chain

    def get_addresses(self) -> list[str]:
        return [RELAYER.address]

    def get_chain_id(self) -> int:
        return self._chain.network.chain_id

    def get_code(self, address: str) -> bytes:
        with self._chain.lock:
            return self._chain.accounts().get_code(address_bytes(address))

    def get_balance(self, address: str, token_address: str) -> int:
        return usdc.balance(self._chain, address)

    def verify_typed_data(self, *args: Any, **kwargs: Any) -> bool:
        return verify_typed_data_strict(self, *args, **kwargs)

    def read_contract(self, address: str, abi: Abi, function_name: str, *args: Any) -> Any:
        data, output_types = _encode(abi, function_name, args)
        output = self._chain.call(address, data, sender=RELAYER.address).output
        values = eth_abi.decode(output_types, output)
        return values[0] if len(values) == 1 else values

    def write_contract(
        self, address: str, abi: Abi, function_name: str, *args: Any, data_suffix: str | None = None
    ) -> str:
        data, _ = _encode(abi, function_name, args)
        suffix = bytes.fromhex((data_suffix or "").removeprefix("0x"))
        return self.send_transaction(address, data + suffix)

    def send_transaction(self, to: str, data: bytes) -> str:
        return self._chain.send(RELAYER, to, data).hash

    def wait_for_transaction_receipt(self, tx_hash: str) -> TransactionReceipt:
        mined = self._chain.transaction(bytes.fromhex(tx_hash.removeprefix("0x")))
        if mined is None:
            raise TimeoutError(f"{tx_hash} is not on the chain")
        return TransactionReceipt(
            status=int(mined.outcome.succeeded),
            block_number=mined.block.number,
            tx_hash=tx_hash,
            logs=[rpc_shapes.log(mined, index) for index in range(len(mined.outcome.logs))],
        )


def _encode(abi: Abi, name: str, arguments: tuple[Any, ...]) -> tuple[bytes, list[str]]:
    """The call's data, and the types of its outputs."""
    function = next(entry for entry in abi if entry.get("name") == name)
    inputs = ",".join(parameter["type"] for parameter in function["inputs"])
    outputs = [parameter["type"] for parameter in function["outputs"]]
    return calldata(f"{name}({inputs})", *arguments), outputs


def _official_on(chain: Chain) -> x402FacilitatorSync:
    official, relayer = x402FacilitatorSync(), Relayer(chain)
    official.register([chain.network.id], ExactEvmScheme(relayer))
    official.register_v1([chain.network.name], ExactEvmSchemeV1(relayer))
    return official


class Facilitator:
    def __init__(self, chain: Chain) -> None:
        self.faults = Faults()
        # Payments verify, and then nobody's settles.
        self.settling_fails = False
        self.official = _official_on(chain)
        # One of the SDK's would take every EVM network for the first that it was given.
        self._others: dict[str, x402FacilitatorSync] = {}

    def add(self, chain: Chain) -> None:
        """Settle on this chain too."""
        self._others |= dict.fromkeys((chain.network.id, chain.network.name), _official_on(chain))

    def application(self) -> web.Application:
        app = self.faults.application()
        app.router.add_get("/supported", self._supported)
        app.router.add_post("/verify", self._verify)
        app.router.add_post("/settle", self._settle)
        return app

    async def _supported(self, request: web.Request) -> web.Response:
        supported = self.official.get_supported()
        for other in dict.fromkeys(self._others.values()):
            supported.kinds += other.get_supported().kinds
        return _respond(supported)

    async def _verify(self, request: web.Request) -> web.Response:
        return await self._run(request, "verify", {"isValid": False}, "invalidReason")

    async def _settle(self, request: web.Request) -> web.Response:
        failure = {"success": False, "transaction": "", "network": BASE.id}
        if self.settling_fails:
            return web.json_response(
                failure | {"errorReason": "unexpected_settle_error"}, status=500
            )
        return await self._run(request, "settle", failure, "errorReason")

    async def _run(
        self, request: web.Request, step: str, failure: dict[str, Any], reason_field: str
    ) -> web.Response:
        try:
            body = await request.json()
            payment = parse_payment_payload(body["paymentPayload"])
            offer = parse_payment_requirements(payment.x402_version, body["paymentRequirements"])
            official = self._others.get(offer.network, self.official)
            return _respond(await asyncio.to_thread(getattr(official, step), payment, offer))
        except SchemeNotFoundError:
            return web.json_response(failure | {reason_field: "unsupported_scheme"}, status=400)
        except (ValueError, TypeError, LookupError, AttributeError):
            return web.json_response(failure | {reason_field: "invalid_payload"}, status=400)


def _respond(model: Any) -> web.Response:
    return web.json_response(text=model.model_dump_json(by_alias=True, exclude_none=True))
