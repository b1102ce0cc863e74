"""Recompile every contract: `python -m sandbox.chain.contracts`."""

from sandbox.chain.contracts import FOLDER, compile_contract

for source in sorted(FOLDER.glob("*.vy")):
    code, _ = compile_contract(source.stem)
    source.with_suffix(".hex").write_text(code.hex() + "\n")
