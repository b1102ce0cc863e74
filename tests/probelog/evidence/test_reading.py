"""`--log`, `show --at` and `tables`."""

import json
import re
import sys
from decimal import Decimal
from pathlib import Path

import duckdb
import pytest
from msgspec import to_builtins
from msgspec.structs import replace
from nacl.signing import SigningKey

from ledger.errors import ProbelogError, UsageError
from ledger.events.admissions import PaymentAdmitted
from ledger.events.probes import L0Result
from ledger.notes import Signer
from ledger.tiles import decode_bundle, encode_bundle
from ledger.tree import leaf_hash
from probelog.audit.report import Wrong
from probelog.commands.evidence import tables
from probelog.commands.log import events
from probelog.commands.showing import show
from probelog.evidence.lookback import endpoint_named, shown
from probelog.evidence.tables import COLUMNS
from probelog.jobs.copies import export_to
from probelog.operator.rotation import retire_key, rotate_key
from projections.rules.urls import endpoint_id
from tests.deployments import OFFER, ORIGIN, probed
from tests.probelog.evidence.story import (
    CHEAT,
    DEAR,
    HONEST,
    HOSTILE_NAME,
    ON_TESTNET,
    PLAY,
    UNBOUGHT,
    WRONGED,
)

PAGE = (Path(__file__).parents[3] / "docs/auditors/evidence.md").read_text("utf-8")


async def test_a_copy_reads_as_its_data_folder_does(lived, deployment, capsys):
    for typed in (HONEST, f"{CHEAT}/", UNBOUGHT, endpoint_id(UNBOUGHT)):
        async with deployment.projections.current() as view:
            own = await shown(view, await endpoint_named(view, typed))
        await show(typed, log=str(lived.log), key=lived.key, json=True)
        assert json.loads(capsys.readouterr().out) == json.loads(json.dumps(to_builtins(own)))
    assert "payee_keeps_money" in own.decision.reasons  # which rests on another host's entries
    printed = []
    for place in ({"data": lived.data}, {"log": str(lived.log)}):
        await events(types=("payment.authorized",), start=60, **place)
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1] != ""


async def test_nothing_is_printed_from_a_forged_copy(lived, log, capsys):
    """Its chain and its tile agree, so only the signed root tells."""
    other = Signer(ORIGIN, SigningKey.generate()).verifier.vkey
    with pytest.raises(Wrong, match="not this log's"):
        await events(log=str(log), key=other)
    [bundle], [tile] = log.glob("tile/entries/000.p/*"), log.glob("tile/0/000.p/*")
    *entries, last = decode_bundle(bundle.read_bytes())
    entries.append(last.replace(b"10000", b"20000"))
    bundle.write_bytes(encode_bundle(entries))
    tile.write_bytes(b"".join(map(leaf_hash, entries)))
    for reading in (events(log=str(log)), show(HONEST, log=str(log)), tables(log, log=str(log))):
        with pytest.raises(Wrong, match="not those that the checkpoint signs"):
            await reading
    assert (capsys.readouterr().out, list(log.glob("*.parquet"))) == ("", [])


async def test_the_first_key_still_reads_a_copy_after_a_rotation(lived, deployment, log, capsys):
    await rotate_key(deployment, "log")
    await retire_key(deployment, "log")
    await export_to(deployment, log)
    await events(types=("key.retired",), log=str(log), key=lived.key)
    assert capsys.readouterr().out.count("\n") == 1


async def test_a_past_day_is_shown_as_published_and_as_corrected(lived, capsys):
    async def on(number, url, **place):
        await show(url, at=lived.days[number], json=True, **place or {"log": str(lived.log)})
        found = json.loads(capsys.readouterr().out)
        parts = found["asPublished"], found["asCorrected"]
        assert {part["asOf"] for part in parts} == {f"{lived.days[number]}T23:59:59.999Z"}
        said = [(part["tier"], part["decision"]["recommendation"]) for part in parts]
        return *said, [correction["id"] for correction in found["corrections"]]

    blocked, warned = ("unrated", "BLOCK"), ("unrated", "WARN")
    assert await on(2, WRONGED) == await on(2, WRONGED, data=lived.data) == (blocked, warned, ["1"])
    assert await on(0, WRONGED) == await on(3, WRONGED) == (warned, warned, [])
    assert await on(2, CHEAT) == (blocked, blocked, [])
    assert [(await on(n, HONEST))[0][0] for n in (1, 2)] == ["unrated", "gold"]
    await show(WRONGED, at=lived.days[2], log=str(lived.log))
    text = capsys.readouterr().out
    assert re.search("As published.*BLOCK.*As corrected.*WARN.*Our proxy failed", text, re.DOTALL)
    for day, cause in (
        ("2001-01-01", "no endpoint .* as of 2001-01-01"),
        ("9999-12-31", f"only up to {lived.days[5]}"),
        ("the 25th", "whole year"),
    ):
        with pytest.raises(ProbelogError, match=cause):
            await show(HONEST, at=day, log=str(lived.log))


async def test_the_manuals_questions_get_their_answers(lived, deployment, tmp_path, monkeypatch):
    greedy = L0Result("pass", offers=(replace(OFFER, amount="9" * 70),))
    play_money = replace(ON_TESTNET, asset="0x036cbd53842c5426634e7929541ec2318f3dcf7e")
    await deployment.ledger.append(
        replace(probed(PLAY, deployment.ledger.clock()), l0=L0Result("pass", offers=(play_money,))),
        PaymentAdmitted("0xcd", "0x01", "0xab", "5"),
        replace(probed(PLAY, deployment.ledger.clock()), l0=greedy),
    )
    await export_to(deployment, tmp_path / "log")
    await tables(tmp_path / "tables", log=str(tmp_path / "log"))
    monkeypatch.chdir(tmp_path / "tables")
    assert sorted(path.stem for path in Path().iterdir()) == sorted(COLUMNS)
    assert not [c for c in " ".join(COLUMNS.values()).split() if f"`{c}`" not in PAGE]

    def ask(sql):
        return duckdb.sql(sql).fetchall()

    kept, changed, retracted = map(ask, re.findall(r"```sql\n(.*?)```", PAGE, re.DOTALL))
    assert [row[:4] for row in kept] == [("cheat.test", DEAR.pay_to, 3, Decimal("0.300003"))]
    assert [(str(day), *rest) for day, *rest in changed] == [
        (lived.days[2], HONEST, "unrated", "gold")
    ]
    assert retracted == [("wronged.test", "Our proxy failed.", 2, Decimal("0.02"))]
    # 44 at 0.01, 3 at 0.100001 and the admitted one. Not the expired one, or the test network's.
    assert ask("SELECT sum(usdc), count(*) FROM 'purchases.parquet'") == [(Decimal("0.740008"), 50)]
    assert ask("SELECT name FROM 'endpoints.parquet' WHERE host = 'cheat.test'") == [
        (HOSTILE_NAME,)
    ]
    assert ask("SELECT count(*), count(price_usdc) FROM 'probes.parquet'") == [(28, 18)]


async def test_tables_say_how_to_get_pyarrow(lived, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(UsageError, match=re.escape(".[tables]")):
        await tables(tmp_path / "tables", log=str(lived.log))
