import json
from functools import cache

import pytest

from sandbox.chain import contracts

compiled = cache(contracts.compile_contract)


@pytest.mark.parametrize("name", sorted(source.stem for source in contracts.FOLDER.glob("*.vy")))
def test_kept_bytecode_is_what_the_source_compiles_to(name):
    assert compiled(name)[0] == contracts.bytecode(name), "run python -m sandbox.chain.contracts"


def wire_shapes(abi):
    return {
        (
            entry["name"],
            tuple((p["type"], p.get("indexed", False)) for p in entry["inputs"]),
            tuple(p["type"] for p in entry.get("outputs", [])),
        )
        for entry in abi
        if entry["type"] in ("function", "event")
    }


@pytest.mark.parametrize("name", ["identity", "reputation"])
def test_every_registry_function_and_event_has_the_real_signature(name, shared_data):
    real = json.loads((shared_data / "erc8004" / f"{name.title()}Registry.json").read_text())
    ours = wire_shapes(compiled(name)[1])
    assert len(ours) >= 10
    assert ours - wire_shapes(real) == set()
