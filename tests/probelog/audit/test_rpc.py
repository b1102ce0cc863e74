from msgspec.structs import replace

from anchoring.exporting import export_log
from ledger.events.payments import PaymentSettled
from probelog.audit.run import Options, audit_log
from tests.api.clients import free_port
from tests.markets import honest_shop, open_market, rewritten


async def audited(opened, rpc):
    folder = opened.folder / "log"
    await export_log(folder, opened.ledger, opened.notary, opened.projections)
    return await audit_log(folder, Options(rpc=rpc))


async def test_payments_pass_fail_or_go_unchecked_as_the_chain_says(tmp_path):
    def elsewhere(event):
        return replace(event, tx_hash="0x" + "11" * 32) if type(event) is PaymentSettled else event

    async with open_market(tmp_path / "data", confirmations=0) as market:
        await market.stock([honest_shop("one")])
        await market.buy("one")
        await market.reconcile()
        honest = await audited(market.deployment, market.economy.rpc_url)
        unread = await audited(market.deployment, f"http://127.0.0.1:{free_port()}")
        async with rewritten(market, tmp_path / "forged", elsewhere) as forged:
            false = await audited(forged, market.economy.rpc_url)
            [seq] = [entry.seq async for entry in forged.ledger.entries(types=[PaymentSettled])]
    assert (honest.exit_code, honest["payments"].counts["settled"]) == (0, 1), honest.text
    assert (unread.exit_code, unread["payments"].status) == (3, "not_checked")
    assert (false["payments"].status, false["payments"].seq) == ("failed", seq), false.text
