"""`audit --state`: a resumed audit finds what a whole one finds, and forgets none of it."""

import json
import shutil

import httpx
import pytest
from msgspec.structs import replace

from ledger.events.payments import PaymentSettled
from probelog.audit import memory
from probelog.audit.run import Options, audit_log
from probelog.audit.store import Store
from probelog.commands.auditing import audit
from tests.api.clients import served
from tests.markets import honest_shop, open_market, rewritten
from tests.probelog.audit.histories import publish, read_entries, rechained
from tests.probelog.audit.looks import files_in, static_host
from tests.witnessing import export, grow

LIE = {
    "type": "evidence.retracted",
    "url": "https://seller0.test/0",
    "correction": "none",
}


def totals(report):
    """Signed digests are counted by the run that reproduces them."""
    return report["seals"].counts, report["replay"].counts | {"digests": 0}, report.conduct


def test_a_store_keeps_what_was_committed_and_nothing_else(tmp_path):
    for committed, changes in ((True, {"a": 1, "b": 2}), (True, {"b": 3}), (False, {"b": 4})):
        store = Store(tmp_path / "store")
        store.shelf("some", int).update(changes)
        store.kept("all", list[int]).extend(changes.values())
        if changes == {"b": 3}:
            assert store.shelf("some", int).pop("a") == 1
        if committed:
            store.commit()
        store.close()
    store = Store(tmp_path / "store")
    assert (dict(store.shelf("some", int)), store.kept("all", list[int])) == ({"b": 3}, [1, 2, 3])
    store.close()


async def test_an_audit_in_steps_ends_as_a_whole_one_does(honest, log, tmp_path):
    entries, state, asked = read_entries(log), tmp_path / "state", []
    (cards := tmp_path / "cards.json").write_text(json.dumps(honest.cards))
    for size in (2, 100, 256, 300):
        publish(log, entries[:size], honest.signer)
        assert (await audit_log(log, Options(key=honest.key, state=state))).ok
    async with static_host(honest.log, asked) as url:
        resumed = await audit_log(url, Options(state=state, scorecards=[cards]))
    whole = await audit_log(honest.log, Options(key=honest.key, scorecards=[cards]))
    assert resumed.ok, resumed.text
    assert resumed["entries"].counts["new_entries"] == len(entries) - 300
    assert not [path for path in asked if path.endswith("/000")]
    assert (resumed["signature"].status, totals(resumed)) == ("passed", totals(whole))


async def test_a_scorecard_from_before_the_state_is_still_reproduced(honest, log, tmp_path):
    entries = list(map(json.loads, read_entries(log)))
    more = {**entries[-1], "event": {"type": "host.excluded", "host": "a.test", "reason": "asked"}}
    publish(log, rechained([*entries, more]), honest.signer)
    (cards := tmp_path / "cards.json").write_text(json.dumps(honest.cards))
    await audit_log(log, Options(state=tmp_path / "state"))
    resumed = await audit_log(log, Options(state=tmp_path / "state", scorecards=[cards]))
    whole = await audit_log(log, Options(scorecards=[cards]))
    assert (resumed.ok, totals(resumed)) == (True, totals(whole))
    assert whole["replay"].counts["scorecards"] > 0


async def test_a_lie_is_found_by_every_later_run(honest, log, tmp_path):
    options, entries = Options(state=tmp_path / "state"), list(map(json.loads, read_entries(log)))
    assert (await audit_log(log, options)).ok
    publish(log, rechained([*entries, {**entries[-1], "event": LIE}]), honest.signer)
    for again in (options, options, Options(state=options.state, replay=False)):
        found = await audit_log(log, again)
        assert (found.exit_code, found["replay"].seq) == (1, len(entries)), found.text


async def test_a_false_answer_is_remembered_once_the_service_answers_truly(deployment, tmp_path):
    log, options = await export(deployment, tmp_path / "log"), Options(state=tmp_path / "state")
    (log / "api").mkdir()
    (log / "api/digests").write_text("no JSON")
    async with static_host(log, []) as url:
        assert (await audit_log(url, options))["replay"].file == "/api/digests"
    async with served(deployment) as url:
        assert (await audit_log(url, options))["replay"].file == "/api/digests"
        (options.state / "findings.json").unlink()
        await grow(deployment)
        found = await audit_log(url, options)
    assert (found.ok, found["replay"].counts["answers"] > 0) == (True, True), found.text


async def test_a_route_that_was_broken_fails_only_that_run(deployment, tmp_path, monkeypatch):
    class Broken(httpx.AsyncHTTPTransport):
        async def handle_async_request(self, request):
            if request.url.path == "/api/services":
                return httpx.Response(500)
            return await super().handle_async_request(request)

    monkeypatch.setattr("probelog.audit.sources.RETRY_AFTER_S", ())
    async with served(deployment) as url:
        for transport, code in ((Broken(), 1), (None, 0)):
            found = await audit_log(url, Options(state=tmp_path / "state", transport=transport))
            assert found.exit_code == code, found.text


async def test_a_check_that_is_switched_on_later_covers_the_old_entries(tmp_path):
    def elsewhere(event):
        return replace(event, tx_hash="0x" + "11" * 32) if type(event) is PaymentSettled else event

    async with open_market(tmp_path / "data", confirmations=0) as market:
        await market.stock([honest_shop("one")])
        await market.buy("one")
        rpc, state = market.economy.rpc_url, tmp_path / "state"
        pending = await export(market.deployment, tmp_path / "log")
        assert (await audit_log(pending, Options(state=state, rpc=rpc))).ok
        await market.reconcile()
        settled = await export(market.deployment, tmp_path / "log")
        found = await audit_log(settled, Options(state=state, rpc=rpc))
        assert (found.ok, found["payments"].counts["settled"]) == (True, 1), found.text
        async with rewritten(market, tmp_path / "forged", elsewhere) as forged:
            log, state = await export(forged, tmp_path / "false"), tmp_path / "other"
        await audit_log(log, Options(state=state, replay=False))
        found = await audit_log(log, Options(state=state, replay=False, rpc=rpc))
    assert (found["payments"].status, found["entries"].counts["new_entries"]) == ("failed", 0)


@pytest.mark.parametrize("change", ["upgrade", "damage", "last release"])
async def test_stores_that_cannot_be_trusted_are_filled_anew(honest, tmp_path, monkeypatch, change):
    options = Options(state=(state := tmp_path / "state"))
    first = await audit_log(honest.log, options)
    if change == "upgrade":
        monkeypatch.setattr(memory, "_code_digest", lambda: "newer")
    elif change == "damage":
        (state / "replay.sqlite").write_bytes(b"no database" * 99)
    else:
        (state / "replay.sqlite").unlink()
        kept = json.loads((state / "state.json").read_text())
        (state / "state.json").write_text(json.dumps({k: kept[k] for k in ("checkpoint", "keys")}))
    again = await audit_log(honest.log, options)
    assert (again.ok, again["replay"].counts) == (True, first["replay"].counts)
    assert again["entries"].counts["entries"] == first.size


async def test_a_source_that_stops_leaves_the_state_as_it_was(deployment, tmp_path):
    log, options = await export(deployment, tmp_path / "log"), Options(state=tmp_path / "state")
    await audit_log(log, options)
    before = files_in(options.state)
    await grow(deployment, 1500)
    (await export(deployment, log) / "tile/entries/004").unlink()
    assert (await audit_log(log, options)).exit_code == 1
    shutil.rmtree(options.state / "refused")
    assert files_in(options.state) == before


async def test_once_is_silent_when_there_is_no_news(honest, tmp_path, capsys):
    for said in ("ok: ", ""):
        assert await audit(str(honest.log), follow=True, once=True, state=tmp_path / "state") == 0
        out, err = capsys.readouterr()
        assert (said in out, bool(out), err) == (True, bool(said), "")
