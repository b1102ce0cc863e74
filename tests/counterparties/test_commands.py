"""`override` and `sanctions`, and lists as they are published and saved."""

import asyncio
import json
from hashlib import sha256

import pytest
from aiohttp import web

from ledger.clock import wall_clock
from ledger.errors import UsageError
from probelog.cli import run
from probelog.operator.sanctions import addresses_in
from projections.answers.blocklist import is_blocked
from sandbox.serving import serve
from tests.api.clients import api_client
from tests.deployments import new_deployment

A, B, C = ("0x" + digits * 20 for digits in ("a1", "b2", "c3"))
BITCOIN = "1BoatSLRHtKNngkdXEeobR76b53LETtpyT"


@pytest.fixture
async def deployment(tmp_path):
    async with new_deployment(tmp_path / "data", clock=wall_clock) as opened:
        yield opened


@pytest.fixture
def command(deployment, capsys):
    async def ran(*arguments):
        arguments = [*map(str, arguments), "--data", str(deployment.folder), "--json"]
        code = await asyncio.to_thread(run, arguments)
        return code, json.loads(capsys.readouterr().out)

    return ran


async def blocked(deployment):
    async with deployment.projections.current() as view:
        return [address for address in (A, B, C) if await is_blocked(view, address)]


@pytest.mark.parametrize(
    "text",
    [
        f"{A}\n{B}",
        f"\ufeff# was {C}\r\n\r\n {A.upper()} \r\n{B} # mixer\r\n{A}\r\n",
        f'Our list;;\r#;Adresse;Tx\r1;\'{A};0x{"c3" * 32}\r2;"{B}";\r3;{BITCOIN};\r',
        json.dumps({"addresses": [{"address": A}, {"notes": f"See:\n{B}"}]}),
        f'36,"X","Digital Currency Address - ETH {A}; alt. Digital Currency Address - ETH {B}."',
        f"<id><idType>Digital Currency Address - USDC</idType><idNumber>{A}</idNumber></id>"
        f'<VersionDetail DetailTypeID="1432">{B}</VersionDetail>',
    ],
)
def test_a_list_gives_the_same_addresses_in_any_layout(text):
    assert addresses_in(text.encode()) == ({A, B}, [])


@pytest.mark.parametrize(
    "layout",
    [
        "{0}\r\n{1}\r\n# was {2}\r\n",
        'Chain;Address\nSOL;"{0}"\nXBT;{1}',
        '[["See:\\n{0}", "{1}"]]',
        '<?xml version="1.0"?>\n<l><idNumber>{0}</idNumber>\n<idNumber>{1}</idNumber></l>',
    ],
)
def test_a_solana_address_loads_in_its_own_case_and_no_other_coins_does(layout):
    listed, former = "oxa1b2c3d4e5f6YmxSueqsogfynBDqXK298EDsNoyoH", "1" * 32
    assert addresses_in(layout.format(listed, BITCOIN, former).encode()) == ({listed}, [])


@pytest.mark.parametrize("content", [b"", b"<html>Sign in</html>", A.encode("utf-16")])
def test_a_list_without_addresses_is_refused(content):
    with pytest.raises(UsageError, match="no address"):
        addresses_in(content)


REAL = "0x" + sha256(b"a wallet").hexdigest()[:40]


@pytest.mark.parametrize(
    "typed",
    [
        REAL[:9] + "g" + REAL[10:],
        REAL[:3] + "O" + REAL[4:],
        REAL[:20] + "\u0430" + REAL[21:],
        "O" + REAL[1:],
        "0\u00d7" + REAL[2:],
        "0x " + REAL[2:],
        "0x\xa0" + REAL[2:],
        REAL[:12] + "\u200b" + REAL[12:],
        REAL[:8] + "\n" + REAL[8:],
        "wallet," + " ".join(REAL[n : n + 6] for n in range(0, 42, 6)),
        REAL[:6] + "\u2026" + REAL[-4:],
    ],
)
def test_a_mistyped_or_spaced_address_is_named_as_damaged(typed):
    addresses, malformed = addresses_in(f"{A}\n{typed}\n".encode())
    assert (addresses, malformed[0][:7]) == ({A}, "line 2:")


@pytest.mark.parametrize("before", ["\xa0", "\\u00a0", "%C2%A0", "&#xa0;", "\u200b"])
def test_an_address_after_a_no_break_space_loads(before):
    assert addresses_in(f"{before}{REAL}".encode()) == ({REAL}, [])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f'7,"X",-0- ,"CYBER2",-0- ,"{A:y<1000}"\r\n'.encode(), "SDN_COMMENTS"),
        (f'7,"ab; alt. Digital Currency Address - ETH {A}."\r\n'.encode(), "SDN_COMMENTS"),
        (f'<?xml version="1.0"?><list><a>{A}</a><a>'.encode(), "cut off"),
        (f"{A}\n".encode() + B.encode("utf-16"), "not UTF-8"),
    ],
    ids=["SDN.CSV", "SDN_COMMENTS.CSV", "cut XML", "UTF-16 appended"],
)
def test_a_file_that_hides_some_addresses_is_refused(content, cause):
    with pytest.raises(UsageError, match=cause):
        addresses_in(content)


async def test_a_slip_of_one_digit_is_refused_and_a_removal_is_named(deployment, tmp_path, capsys):
    async def load(*addresses):
        (file := tmp_path / "list.txt").write_text("\n".join(addresses))
        code = await asyncio.to_thread(run, ["sanctions", str(file), f"--data={deployment.folder}"])
        return code, "".join(capsys.readouterr())

    await load(A, B, REAL)
    code, said = await load(A, B, REAL[:-1] + ("1" if REAL[-1] == "0" else "0"))
    assert (code, f"remove {REAL}" in said) == (2, True)
    assert (await load(A, REAL))[1].startswith(f"- {B}\n")


async def test_a_load_appends_only_its_changes_and_a_doubtful_one_nothing(
    command, deployment, tmp_path
):
    file = tmp_path / "list.txt"

    async def load(lines, *options):
        file.write_text("\n".join(lines))
        return await command("sanctions", file, *options)

    assert (await load([A, B], "--dry-run"))[1]["added"] == [A, B]
    assert await blocked(deployment) == []
    await load([A, B])
    size = await deployment.ledger.size()
    assert (await load([B.upper(), A]))[1]["added"] == []
    for damaged in (C[:-1], C + "0", C[2:]):
        code, refusal = await load([A, B, damaged])
        assert (code, f"line 3: {damaged}" in refusal["reason"]) == (2, True)
    assert "--shrink" in (await load([C]))[1]["reason"]
    assert await deployment.ledger.size() == size

    await load([A, C, B[:-1]], "--skip-malformed")
    assert await blocked(deployment) == [A, C]
    await load([A, *(f"0x{n:040x}" for n in range(3000))], "--name", "Other")
    assert (await command("sanctions"))[1] == {"lists": {"other": 3001, "sanctions": 2}}
    await command("sanctions", "--clear")
    assert await blocked(deployment) == [A]


async def test_a_list_loads_from_a_url_that_redirects_and_stays_if_it_fails(command, deployment):
    async def answer(request):
        if request.path == "/moved":
            raise web.HTTPFound("/list")
        return (
            web.Response(text=f"{A}\n")
            if request.path == "/list"
            else web.Response(status=500, text=B)
        )

    app = web.Application()
    app.router.add_get("/{name}", answer)
    async with serve(app) as url:
        assert (await command("sanctions", f"{url}/moved?key=secret"))[0] == 0
        code, refusal = await command("sanctions", f"{url}/broken")
    assert (code, "HTTP 500" in refusal["reason"]) == (1, True)
    assert await blocked(deployment) == [A]
    assert not any(b"secret" in raw for _, raw in await deployment.ledger.read_raw())


async def test_an_override_needs_a_reason_and_is_in_the_public_log(command, deployment):
    assert (await command("override", A))[0] == 2
    assert (await command("override", A[:-1], "--reason", "Fraud."))[0] == 2
    for changed in (True, False):
        assert (await command("override", A.upper(), "--reason", "Fraud."))[1]["changed"] is changed
    assert await blocked(deployment) == [A]
    await command("override", A, "--undo", "--reason", "It was\nanother wallet.")
    assert await blocked(deployment) == []
    async with api_client(deployment) as client:
        log = (await client.get("/api/transparency/operator-overrides")).json()
    assert [(row["wallet"], row["action"], row["reason"]) for row in log["overrides"]] == [
        (A, "blacklist_removed", "It was another wallet."),
        (A, "blacklist_added", "Fraud."),
    ]
    assert (await command("override"))[1]["overrides"] == log["overrides"]
