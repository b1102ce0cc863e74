"""The `probelog` command: which commands exist, and how errors become sentences and exit codes."""

import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from cyclopts import App, CycloptsError

from ledger.errors import ProbelogError, TooOld, UsageError
from ledger.masking import holds_issued_key, masked
from ledger.text import printable
from probelog.interpreter import collect_less_often
from probelog.logs import configure_logs
from probelog.terminal import report

EXIT_FAILED = 1
EXIT_USAGE = 2
EXIT_UNABLE = 3
EXIT_INTERRUPTED = 130

# Each command is the function or App of its name, in the module of probelog.commands given here.
COMMANDS = {
    "init": ("storage", "Begin a ledger: keys, entry 0 and a settings file."),
    "doctor": ("health", "Try each configured service and this machine, and say what to fix."),
    "catalog": ("probing", "Read discovery listings."),
    "probe": ("probing", "Probe endpoints without paying."),
    "check": ("checking", "For sellers: check your endpoint as we would, with no ledger."),
    "vantage": ("vantages", "Probe from this machine, or manage the machines that do."),
    "buy": ("buying", "Buy from endpoints, within the budget."),
    "reconcile": ("buying", "Resolve open payments on chain."),
    "anchor": ("log", "Seal finished days, submit them to calendars and upgrade their proofs."),
    "witness": ("log", "Have the witnesses cosign the current checkpoint."),
    "serve": ("serving", "Run the API and the scheduled work."),
    "show": ("showing", "Show one endpoint, now or on a past day."),
    "events": ("log", "Print raw entries, one a line."),
    "status": ("health", "Report health."),
    "rules": ("log", "Show the rules version in force, and what it changed."),
    "export": ("log", "Write or update a static copy of the log."),
    "audit": ("auditing", "Check a log and recompute what it publishes."),
    "mirror": ("auditing", "Keep a verified copy of a log, with its public blobs."),
    "tables": ("evidence", "Write the log as Parquet tables."),
    "bundle": ("evidence", "Write the entries behind an endpoint's verdict to one file."),
    "verify": ("evidence", "Check a bundle or one saved entry, offline."),
    "rebuild": ("storage", "Replay the projections from entry 0."),
    "migrate": ("storage", "Move a deployment from SQLite to PostgreSQL."),
    "backup": ("storage", "Copy the ledger, private data, keys and settings, even while serving."),
    "restore": ("storage", "Bring back a backup, or a ledger that went back. Buying is paused."),
    "exclude": ("probing", "Stop probing a host whose owner asked."),
    "template": ("templates", "Manage the templates that say what to buy and what to expect."),
    "keys": ("customers", "Manage customers' API keys."),
    "signing-keys": ("signing_keys", "Rotate the log key and the scorecard key."),
    "sanctions": ("counterparties", "Load a sanctions list."),
    "benchmark": ("counterparties", "Load and score labelled addresses."),
    "disputes": ("customers", "List and answer disputes."),
    "correct": ("corrections", "Retract or re-evaluate evidence, in public."),
    "override": ("counterparties", "Put a wallet on the network-wide blacklist, or take it off."),
    "redact": ("corrections", "Erase a blob. No score changes."),
    "confirm-clock": ("storage", "Confirm the clock after more than 7 days without an entry."),
    "demo": ("serving", "Live through simulated days in the sandbox, audit them, then serve."),
    "sandbox": ("serving", "Run the sandbox alone, on loopback."),
}


def build_app() -> App:
    app = App(name="probelog", help="An evidence ledger for the x402 economy.")
    for order, (name, (subject, summary)) in enumerate(COMMANDS.items()):
        path = f"probelog.commands.{subject}:{name.replace('-', '_')}"
        app.command(path, name=name, help=summary, sort_key=order)
    return app


def run(arguments: Sequence[str]) -> int:
    """A command returns its exit code, or None for 0."""
    configure_logs()
    # Reasons and names that the operator types become public for ever.
    if list(arguments[:2]) != ["keys", "revoke"] and any(map(holds_issued_key, arguments)):
        return _fail(arguments, "An argument holds an API key. Take that out.", EXIT_USAGE)
    try:
        code = build_app()(
            arguments, print_error=False, exit_on_error=False, result_action="return_value"
        )
    except CycloptsError as error:
        return _fail(arguments, f"{error} See --help.", EXIT_USAGE)
    except UsageError as error:
        return _fail(arguments, str(error), EXIT_USAGE)
    except TooOld as error:
        return _fail(arguments, str(error), EXIT_UNABLE)
    except ProbelogError as error:
        return _fail(arguments, str(error), EXIT_FAILED)
    except BrokenPipeError:  # a reader such as `head` has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        return _fail(arguments, f"{where}{error.strerror or error}.", EXIT_FAILED)
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    return code if isinstance(code, int) else 0


def _fail(arguments: Sequence[str], reason: str, code: int) -> int:
    reason = masked(reason)
    print(f"probelog: {printable(reason)}", file=sys.stderr)
    if "--json" in arguments:
        error = "usage" if code == EXIT_USAGE else "failed"
        report({"error": error, "reason": reason.encode(errors="replace").decode()}, "", json=True)
    return code


def main() -> NoReturn:
    collect_less_often()
    sys.exit(run(sys.argv[1:]))
