"""The Vyper contracts. Their bytecode is kept beside them, because compiling takes seconds."""

from pathlib import Path

FOLDER = Path(__file__).parent
USDC = "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913"
IDENTITY_REGISTRY = "0x8004A169FB4a3325136EB29fA0ceB6D2e539a432"
REPUTATION_REGISTRY = "0x8004BAa17C55a88189AE136b182e5fdA19dE9b63"
PLACED_AT_GENESIS = {
    "usdc": USDC,
    "identity": IDENTITY_REGISTRY,
    "reputation": REPUTATION_REGISTRY,
}


def bytecode(name: str) -> bytes:
    """Runtime code for a contract placed at genesis, creation code for any other."""
    return bytes.fromhex((FOLDER / f"{name}.hex").read_text())


def compile_contract(name: str) -> tuple[bytes, list[dict[str, object]]]:
    """What `bytecode` should return, and the ABI, from the source."""
    import vyper

    kind = "bytecode_runtime" if name in PLACED_AT_GENESIS else "bytecode"
    built = vyper.compile_code((FOLDER / f"{name}.vy").read_text(), output_formats=[kind, "abi"])
    return bytes.fromhex(built[kind].removeprefix("0x")), built["abi"]
