import asyncio
import json
import os
import signal
import socket
import sys
from contextlib import asynccontextmanager, suppress

import httpx
import pytest

from ledger.errors import UsageError
from probelog.service.supervisor import free_address, serve
from tests.deployments import listed, probelog


@asynccontextmanager
async def service(folder, *options):
    command = [sys.executable, "-m", "probelog", "serve", "--data", folder, "--port", "0", "--json"]
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *command, *options, stdout=pipe, stderr=pipe, start_new_session=True
    )
    try:
        async with asyncio.timeout(200):
            line = await process.stdout.readline()
            assert line, (await process.stderr.read()).decode()
            async with httpx.AsyncClient(base_url=json.loads(line)["url"], timeout=60) as client:
                yield process, client
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def test_without_jobs_answers_follow_the_ledger_and_a_stream_does_not_delay_sigterm(
    deployment,
):
    async with service(deployment.folder, "--no-jobs") as (process, client):
        await deployment.ledger.append(listed("https://seller.test/a"))
        while not (await client.get("/api/v1/endpoints?q=seller")).json()["endpoints"]:
            await asyncio.sleep(0.5)
        with pytest.raises(UsageError, match="is in use"):
            free_address("127.0.0.1", client.base_url.port)
        accept = {"Accept": "text/event-stream"}
        async with client.stream("GET", "/api/v1/events", headers=accept) as stream:
            process.terminate()
            await stream.aread()  # raises if the worker had to be killed
        _, log = await process.communicate()
    assert (process.returncode, log) == (0, b"")
    assert await deployment.ledger.size() == 3


async def test_a_service_catches_up_on_unsealed_days_and_stops_on_ctrl_c(deployment):
    async with service(deployment.folder) as (process, client):
        while len((await client.get("/api/digests")).json()) < 5:
            await asyncio.sleep(0.5)
        assert (await client.get("/health")).json() == {"status": "ok", "overdue": []}
        os.killpg(process.pid, signal.SIGINT)
        _, log = await process.communicate()
    assert process.returncode == 0
    assert {json.loads(line)["level"] for line in log.splitlines()} <= {"info"}


async def test_no_child_outlives_a_killed_parent(deployment):
    async with service(deployment.folder, "--no-jobs", "--workers", "2") as (process, client):
        process.kill()
        await process.communicate()  # every descendant holds these pipes open until it ends
        with pytest.raises(httpx.ConnectError):
            await client.get("/health")


async def test_a_bad_setting_is_one_sentence(deployment):
    (deployment.folder / "probelog.toml").write_text('[api]\ntrusted_proxies = ["nginx"]')
    done = await probelog("serve", "--data", deployment.folder, "--port", 0)
    assert done.returncode == 2
    assert "trusted_proxies, 'nginx' is not an address" in done.stderr
    assert len(done.stderr.splitlines()) == 1


def test_a_port_that_cannot_be_used_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(UsageError, match=f"Port {port} on 127.0.0.1 is in use"):
            serve(tmp_path, port=port)
    with pytest.raises(UsageError, match="--port must be"):
        serve(tmp_path, port=70_000)
    with pytest.raises(UsageError, match="--workers must be"):
        serve(tmp_path, workers=0)
