from probelog.service import supervisor
from probelog.terminal import DEFAULT_DATA, Data, Flag, Json, report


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
