import json
import random
from itertools import pairwise

import duckdb
import pytest

from anchoring.sealing import seal_days
from ledger import tree
from ledger.days import DAY_MS, HOUR_MS, MINUTE_MS, day_end, day_of, typed_day
from ledger.events.blocklists import OverrideAdded, OverrideRemoved
from ledger.events.core import ClockConfirmed
from ledger.scorecards import verify_payload
from ledger.storage.keyring import signature_of
from probelog.audit.run import Options, audit_log
from probelog.commands.evidence import tables
from probelog.jobs.copies import export_to
from probelog.jobs.customers import send_webhooks
from probelog.operator.rotation import retire_key, rotate_key
from projections.folds.endpoints import ENDPOINTS
from projections.folds.news import NEWS, UNKNOWN, Rating
from tests.api.clients import api_client
from tests.api.customers import new_customer
from tests.api.receivers import open_receiver
from tests.deployments import OFFER, FakeClock, new_deployment, probed
from tests.probelog.evidence.story import CHEAT, DEAD, DEAR, HONEST, PLAY, WRONGED
from tests.purchases import bought


def digest(log, day):
    return json.loads((log / f"digests/{day}.json").read_text())


def moves(day):
    return {c["url"]: (*c["before"].values(), *c["after"].values()) for c in day["changes"]}


def test_each_day_has_its_news(lived):
    days = [digest(lived.log, day) for day in lived.days[:5]]
    blocked = ("unrated", "WARN", "unrated", "BLOCK")
    assert list(map(moves, days)) == [
        {HONEST: ("unrated", "WARN", "unrated", "ALLOW")},
        {CHEAT: blocked, WRONGED: blocked, DEAD: blocked},
        {HONEST: ("unrated", "ALLOW", "gold", "ALLOW")},
        {WRONGED: ("unrated", "BLOCK", "unrated", "WARN")},
        {},
    ]
    # Neither the test network's 9 USDC nor the payment that expired is spent or kept.
    assert days[1]["spend"] == {"payments": 12, "amount": "390003", "usdc": "0.390003"}
    kept = [(k["url"], k["usdc"]) for k in days[1]["kept"]]
    assert kept == [(CHEAT, "0.100001"), (WRONGED, "0.010000")] * 2 + [(CHEAT, "0.100001")]
    assert days[1]["kept"][0]["pay_to"] == DEAR.pay_to
    assert [d["url"] for d in days[3]["delistings"]] == [DEAD]
    assert [(c["id"], c["reason"]) for c in days[3]["corrections"]] == [("1", "Our proxy failed.")]
    assert (days[0]["previous"], digest(lived.log, "latest")) == (None, days[4])
    for old, new in pairwise(days):
        assert new["previous"] == {name: old[name] for name in ("day", "size", "root")}
        heads = [part for d in (old, new) for part in (d["size"], bytes.fromhex(d["root"]))]
        tree.check_consistency(*heads, list(map(bytes.fromhex, new["consistency"])))


async def test_a_digest_outlasts_a_rebuild_and_a_change_of_keys(lived, deployment, log):
    await deployment.projections.rebuild()
    for purpose in ("scorecard", "log"):
        await rotate_key(deployment, purpose)
        await retire_key(deployment, purpose)
    async with api_client(deployment) as client:
        for day in lived.days[:5]:
            served = (await client.get(f"/log/digests/{day}.json")).json()
            assert served["signed_payload"] == digest(lived.log, day)["signed_payload"]
            [key] = deployment.keys.history.active("scorecard")
            verify_payload(served["signed_payload"], served["signature"], key)
    await export_to(deployment, log)
    (log / f"digests/{lived.days[0]}.json").write_text(json.dumps(digest(lived.log, lived.days[0])))
    report = await audit_log(log, Options(key=lived.key))
    assert report["replay"].counts["digests"] == 5, report.text


async def test_the_audit_names_a_lying_or_missing_digest(lived, deployment, log):
    path = log / f"digests/{lived.days[1]}.json"
    honest = path.read_text()
    true = json.loads(json.loads(honest)["signed_payload"])

    def signed(**lie):
        return json.dumps(true | lie | signature_of(json.dumps(true | lie), deployment.keys))

    for content, named in (
        (signed(kept=[]), "kept.length is 0"),
        (signed(changes=true["changes"][1:]), "changes[0]"),
        (signed(spend=true["spend"] | {"usdc": "0.1"}), "spend.usdc"),
        (signed(consistency=true["consistency"][::-1]), "false consistency proof"),
        (json.dumps(json.loads(honest) | {"kept": []}), "other than what it signs"),
        (honest.replace("390003", "390001"), "not signed by a scorecard key"),
        (json.dumps(digest(log, lived.days[2])), "false consistency proof"),
        ("[]", "not a signed digest"),
        (None, "is missing"),
    ):
        path.write_text(content) if content else path.unlink()
        check = (await audit_log(log, Options(key=lived.key)))["replay"]
        assert (check.status, check.file) == ("failed", f"digests/{path.name}")
        assert named in check.reason
    for content, status in ((honest, "passed"), (signed(kept=[]), "failed")):
        (saved := log / "saved.json").write_text(content)
        assert (await audit_log(lived.log, Options(scorecards=[saved])))["replay"].status == status


async def test_a_digest_that_comes_late_is_audited_then(lived, deployment, log, tmp_path):
    """An operator holds it back until the monitors have passed its day."""
    options = Options(key=lived.key, state=tmp_path / "state")
    path, latest = log / f"digests/{lived.days[4]}.json", log / "digests/latest.json"
    lie = json.loads(digest(log, "latest")["signed_payload"]) | {"counts": {}}
    path.unlink()
    latest.unlink()
    assert (await audit_log(log, options)).exit_code == 0
    for file in (path, latest):
        file.write_text(json.dumps(lie | signature_of(json.dumps(lie), deployment.keys)))
    assert "does not follow" in str((await audit_log(log, options))["replay"].reason)


async def test_the_routes_serve_followers(lived, deployment, clock):
    async with api_client(deployment) as client:

        async def days(**query):
            return [day["day"] for day in (await client.get("/api/digests", params=query)).json()]

        assert await days(since=lived.days[3]) == [lived.days[4], lived.days[3]]
        assert await days(since=lived.days[0], limit=1) == [lived.days[4]]
        assert "since" in (await client.get("/api/digests?since=soon")).json()["reason"]

        day = digest(lived.log, lived.days[2])
        sizes = {"from": day["previous"]["size"], "to": day["size"]}
        proved = (await client.get("/api/v1/consistency", params=sizes)).json()
        assert (proved["proof"], proved["toRoot"]) == (day["consistency"], day["root"])
        for query in ("from=0", "from=9&to=8", "from=1&to=99999", "to=5"):
            refused = await client.get(f"/api/v1/consistency?{query}")
            assert (refused.status_code, "older" in refused.text) == (400, False)
        for name in (lived.days[5], "2026-13-45"):
            assert (await client.get(f"/log/digests/{name}.json")).status_code == 404

        tags = {}
        for path in ("/api/digests", "/log/digests/latest.json"):
            tags[path] = {"If-None-Match": (await client.get(path)).headers["ETag"]}
            again = await client.get(path, headers=tags[path])
            assert (again.status_code, again.content) == (304, b"")
        clock.advance(DAY_MS)
        await seal_days(deployment.ledger, deployment.notary)
        for path in reversed(tags):  # the first is asked for before the projections have the seal
            assert lived.days[5] in (await client.get(path, headers=tags[path])).text


async def test_a_subscriber_hears_of_each_day_sealed_since(lived, deployment, clock):
    async with api_client(deployment) as client, open_receiver() as receiver:
        customer = await new_customer(deployment)
        clock.advance(MINUTE_MS)
        await receiver.subscribe(client, customer, ["day.sealed"])
        clock.advance(DAY_MS)
        await seal_days(deployment.ledger, deployment.notary)
        await send_webhooks(deployment)
        [message] = receiver.messages()
        day = (await client.get(message["data"]["digest"])).json()
    assert (message["type"], message["data"]["day"]) == ("day.sealed", lived.days[5])
    assert day["root"] == message["data"]["root"]


async def test_a_payee_on_a_list_is_news_and_is_in_the_tables(lived, deployment, clock, log):
    for event in (OverrideAdded(OFFER.pay_to, "Stolen."), OverrideRemoved(OFFER.pay_to, "Found.")):
        await deployment.ledger.append(event)
        clock.advance(DAY_MS)
        await seal_days(deployment.ledger, deployment.notary)
        await export_to(deployment, log)
    blocked = moves(digest(log, lived.days[5]))
    assert blocked.get(HONEST) == ("gold", "ALLOW", "gold", "BLOCK")
    assert moves(digest(log, "latest"))[HONEST][:2] == ("gold", "BLOCK")
    assert (await audit_log(log, Options(key=lived.key)))["replay"].counts["digests"] == 7
    await tables(log, log=str(log))
    sql = f"SELECT url FROM '{log}/daily_scores.parquet' WHERE 'payto_blocked' IN reasons"
    assert sorted(duckdb.sql(sql).fetchall()) == [(DEAD,), (HONEST,), (PLAY,), (WRONGED,)]


async def test_passing_over_quiet_endpoints_misses_no_change(tmp_path):
    """Against every endpoint's row at each day's last moment, as it goes and in a rebuild."""
    chance, clock = random.Random(15), FakeClock(days_ago=200)
    urls = [f"https://seller{n}.test/" for n in range(12)]
    results = [("pass", None), ("fail", "timeout"), ("fail", "dns"), ("unverified", "host_skipped")]
    expected, ratings = {}, {}
    async with new_deployment(tmp_path / "data", clock=clock) as own:
        for number in range(90):
            clock.now = day_end(day := day_of(clock() + 1)) - 1
            if number < 55 and (number % 4 == 0 or chance.random() < 0.5):
                late = [clock() - ms for ms in (0, 11 * MINUTE_MS, HOUR_MS)]
                await own.ledger.append(
                    *(
                        probed(url, chance.choice(late), (100,), *chance.choice(results))
                        for url in chance.choices(urls, k=8)
                    ),
                    *bought(chance.choice(urls[:4]), clock(), chance.choice((200, 200, 500))),
                )
            async with own.projections.current() as view:
                rows = await view.select(f"SELECT url, tier, decision FROM {view.table(ENDPOINTS)}")
            now = {url: Rating(*rating) for url, *rating in rows}
            expected |= {(day, u): r for u, r in now.items() if r != ratings.get(u, UNKNOWN)}
            ratings = now
        clock.advance(1)
        await own.ledger.append(ClockConfirmed())
        for advance in (own.projections.catch_up, own.projections.rebuild):
            await advance()
            async with own.projections.view() as view:
                news = await view.scan(NEWS)
            assert {(d, c.url): c.after for d in news for c in news[d].changes} == expected
    assert len(expected) > 40


@pytest.mark.parametrize(
    "typed",
    ["2026-03-25", " 2026/3/25 ", "20260325", "25.03.2026", "3/25/2026", "25th March 2026",
     "mar 25, 2026", "2026-03-26T01:00+02:00", "2026-03-25 14:00", "Yesterday"],
)  # fmt: skip
def test_a_day_is_read_as_people_type_it(typed):
    assert typed_day(typed, 20_538 * DAY_MS) == "2026-03-25"


@pytest.mark.parametrize(
    ("typed", "cause"),
    [("3/4/2026", "2026-03-04 or 2026-04-03"), ("25/3/26", "whole year"), ("2026-02-30", "not a")],
)
def test_an_unclear_day_is_refused_with_the_cause(typed, cause):
    with pytest.raises(ValueError, match=cause):
        typed_day(typed, 0)
