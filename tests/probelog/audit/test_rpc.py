from msgspec.structs import replace

from anchoring.exporting import export_log
from ledger.events.payments import PaymentSettled
from probelog.audit.run import Options, audit_log
from tests.api.clients import free_port
from tests.markets import honest_shop, open_market, rewritten


async def audited(opened, rpc, state=None):
    folder = opened.folder / "log"
    await export_log(folder, opened.ledger, opened.notary, opened.projections)
    return await audit_log(folder, Options(rpc=rpc, state=state))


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


async def test_a_resumed_audit_asks_only_about_new_payments_and_blocks(tmp_path):
    async with open_market(tmp_path / "data", confirmations=0) as market:
        await market.stock([honest_shop("one"), honest_shop("two")])
        rpc, asked, found = market.economy.rpc, [], []
        dispatch = rpc._dispatch
        rpc._dispatch = lambda *call: asked.append(call) or dispatch(*call)
        for name in ("one", "two"):
            await market.buy(name)
            await market.reconcile()
            asked.clear()
            report = await audited(market.deployment, market.economy.rpc_url, tmp_path / "state")
            found.append(report["payments"].counts["settled"])
        old, new = await market.events(PaymentSettled)
    assert (report.exit_code, found) == (0, [1, 2]), report.text
    assert [call[0] for method, call in asked if "Receipt" in method] == [new.tx_hash]
    starts = [int(call[0]["fromBlock"], 16) for method, call in asked if method == "eth_getLogs"]
    assert min(starts) > old.block_number
