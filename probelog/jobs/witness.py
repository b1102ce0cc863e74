"""Has every witness cosign the current checkpoint. One that fails is asked again next run."""

import asyncio

import structlog
from msgspec import Struct

from anchoring.cosigned import QUORUM_PATH, Cosigned, path_of, read_cosigned, store_cosigned
from anchoring.fetching import Unavailable
from anchoring.settings import Witness
from anchoring.witnesses import ask_to_cosign
from ledger.checkpoints import Checkpoint
from ledger.notes import Verifier
from probelog.deployment import Deployment
from probelog.network import open_operator_client


class Witnessed(Struct, frozen=True):
    size: int
    cosigned: list[str]  # witnesses' names
    quorum: bool
    problems: list[str]


async def witness_checkpoint(deployment: Deployment) -> Witnessed:
    ledger, settings = deployment.ledger, deployment.settings.witnessing
    before = await read_cosigned(deployment.private)
    checkpoint = await deployment.notary.checkpoint()
    size = Checkpoint.unverified(checkpoint).size
    lines: dict[Verifier, str] = {}
    problems: list[str] = []

    async def ask(witness: Witness) -> None:
        verifier, last = witness.verifier, before.get(path_of(witness.verifier))
        try:
            old_size, timeout_s = last.size if last else 0, settings.timeout_seconds
            line = await ask_to_cosign(client, witness, ledger, checkpoint, old_size, timeout_s)
        except Unavailable as error:
            problems.append(f"The witness {verifier.name} did not cosign. {error}")
            structlog.get_logger().warning("witnessing_held_up", reason=problems[-1])
            return
        # Stored as each arrives, so that a slow witness holds back nobody's.
        lines[verifier] = str(line)
        paths = [*map(path_of, lines), *[QUORUM_PATH] * (len(lines) >= settings.needed)]
        note = checkpoint + "".join(lines.values())
        await store_cosigned(deployment.private, paths, Cosigned(size, note, ledger.clock()))

    async with open_operator_client(deployment) as client:
        await asyncio.gather(*map(ask, settings.witnesses))
    names = sorted(verifier.name for verifier in lines)
    return Witnessed(size, names, len(lines) >= settings.needed, sorted(problems))
