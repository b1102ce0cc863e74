from ledger.checkpoints import Checkpoint
from tests.api.ledgers import end_day


async def test_the_log_is_served_and_only_its_final_files_are_immutable(client, deployment, clock):
    day = await end_day(deployment, clock)
    head = await client.get("/log/checkpoint")
    assert Checkpoint.verified(head.content, deployment.notary.signer.verifier).size == 3
    assert head.headers["Cache-Control"] == "no-store"
    assert (await client.get("/log/vkey")).text.strip() == deployment.ledger.created.log_key
    for path in ("tile/0/000.p/3", "tile/entries/000.p/3", f"digests/{day}.checkpoint"):
        assert "immutable" in (await client.get(f"/log/{path}")).headers["Cache-Control"], path
    for path in ("tile/0/000", f"digests/{day}.checkpoint.ots", "%2e%2e/keys/log.key"):
        missing = await client.get(f"/log/{path}")
        assert (missing.status_code, missing.headers["Cache-Control"]) == (404, "no-store")
