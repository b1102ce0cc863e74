"""`probelog serve` without its scheduler, for a benchmark that runs its own."""

from pathlib import Path

import cyclopts

from probelog.service.web import run_web


def main(folder: Path, host: str, port: int) -> None:
    run_web(folder, host, port, workers=1)


if __name__ == "__main__":
    cyclopts.run(main)
