"""Commands that run until they are stopped: the service, the demo and the sandbox."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from probelog.demo import require_sandbox
from probelog.service import supervisor
from probelog.service.supervisor import DEFAULT_PORT
from probelog.terminal import DEFAULT_DATA, Data, Flag, Json, report

MAX_DAYS = 365


def serve(
    *,
    host: str = supervisor.DEFAULT_HOST,
    port: int = supervisor.DEFAULT_PORT,
    workers: int = 1,
    no_jobs: Flag = False,
    data: Data = DEFAULT_DATA,
    json: Json = False,
) -> None:
    """Run the API and the scheduled work, until Ctrl-C or SIGTERM.

    Parameters
    ----------
    host
        The address to listen on.
    port
        The port to listen on. 0 takes a free one.
    workers
        Processes that answer requests.
    no_jobs
        Run no scheduled work. Answers still follow what other commands append.
    """

    def announce(url: str) -> None:
        report({"url": url}, f"Serving {data} at {url}. Stop with Ctrl-C.", json=json)

    supervisor.serve(
        data, host=host, port=port, workers=workers, jobs=not no_jobs, on_ready=announce
    )


async def demo(
    *,
    days: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=MAX_DAYS))] = 30,
    catalog: Path | None = None,
    provider: str = "range_10",
    port: int = DEFAULT_PORT,
    no_serve: Flag = False,
    data: Annotated[Path | None, Parameter(env_var="PROBELOG_DATA")] = None,
    json: Json = False,
) -> int:
    """Run the real jobs against the sandbox over simulated days, audit them, then serve.

    Nothing leaves this machine, and the ledger says that it is simulated.

    Parameters
    ----------
    days
        How many days to live through, ending yesterday.
    catalog
        Play the listings of this JSON file, each under its host name plus .test.
    provider
        The RPC provider to imitate, such as archive, no_logs, range_10, pruned or uneven.
    port
        Where to serve. 0 takes a free one.
    no_serve
        Stop after the audit.
    data
        A new folder for the demo's ledger. By default a temporary one, which is kept.
    """
    require_sandbox()
    from probelog.demo.run import run_demo

    return await run_demo(data, days, catalog, provider, port, serve=not no_serve, json=json)


async def sandbox(
    *, catalog: Path | None = None, provider: str = "archive", json: Json = False
) -> None:
    """Run the sandbox alone on loopback, in real time, until Ctrl-C or SIGTERM.

    Parameters
    ----------
    catalog
        Play the listings of this JSON file, in place of the made-up sellers.
    provider
        The RPC provider to imitate, such as archive, no_logs, range_10, pruned or uneven.
    """
    require_sandbox()
    from probelog.demo.stage import open_stage, until_stopped

    async with open_stage(catalog, provider, direct=True) as stage:
        settings, more = stage.settings(), stage.chains_settings
        exports = "".join(f"export {name}={key}\n" for name, key in stage.keys.items())
        report(
            stage.addresses | {"settings": settings, "chains_settings": more},
            "The sandbox is running. Stop it with Ctrl-C.\n"
            f"Its facilitator is at {stage.economy.facilitator_url}.\n\n"
            f"To buy with its play money:\n{exports}\n"
            f"To point a data folder at it, make this its probelog.toml:\n{settings}{more}",
            json=json,
        )
        await until_stopped(stage)
