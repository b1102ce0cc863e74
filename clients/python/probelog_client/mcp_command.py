"""`probelog-mcp`. Keys come from the environment, where other users' process lists miss them."""

import argparse
import os
import sys
from contextlib import suppress
from importlib.util import find_spec

from probelog_client.client import AsyncProbelog
from probelog_client.errors import ProbelogError
from probelog_client.spending import atomic

_ENVIRONMENT = """environment:
  PROBELOG_URL             the deployment to ask (required)
  PROBELOG_PUBLIC_KEY      its scorecard key; without it, the first key seen is kept
  PROBELOG_API_KEY         for check_payee, check_wallet and check_agent
  PROBELOG_MCP_WALLET_KEY  lets get_score pay, where scores are sold"""


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="probelog-mcp",
        description="Serve Probelog's tools over MCP, on stdio unless a port is given.",
        epilog=_ENVIRONMENT,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    option = parser.add_argument
    option("--port", type=_port, help="serve streamable HTTP at http://127.0.0.1:PORT/mcp")
    option("--max-price", default="0.01", help="USDC for one score (%(default)s)", type=_atomic)
    option("--budget", default="1", help="USDC in all, for this run (%(default)s)", type=_atomic)
    try:
        with suppress(KeyboardInterrupt):
            _serve(parser.parse_args())
    except ProbelogError as error:
        sys.exit(str(error))


def _serve(options: argparse.Namespace) -> None:
    setting = os.environ.get
    if not (url := setting("PROBELOG_URL")):
        raise ProbelogError("Set PROBELOG_URL to the address of a Probelog deployment.")
    # A paid score waits for its settlement.
    oracle = AsyncProbelog(
        url, key=setting("PROBELOG_PUBLIC_KEY"), api_key=setting("PROBELOG_API_KEY"), timeout_s=60
    )
    _need("mcp", extra="mcp")
    from probelog_client.mcp_server import create_server

    pay = None
    if wallet_key := setting("PROBELOG_MCP_WALLET_KEY"):
        _need("x402", extra="wallet")
        limit = sys.getrecursionlimit()
        from probelog_client.purse import Purse

        # eth_account raises it, and the MCP SDK tries arguments as JSON. It is our process.
        sys.setrecursionlimit(limit)
        pay = Purse(wallet_key, options.max_price, options.budget).pay
    server = create_server(oracle, pay)
    if options.port:
        server.run("streamable-http", host="127.0.0.1", port=options.port)
    else:
        server.run("stdio")


def _need(package: str, extra: str) -> None:
    if find_spec(package) is None:
        raise ProbelogError(f"Install probelog-client again with its [{extra}] extra.")


def _atomic(usdc: str) -> int:
    with suppress(ProbelogError):
        return atomic(usdc)
    raise argparse.ArgumentTypeError("give an amount of USDC, such as 0.01")


def _port(text: str) -> int:
    if text.isdecimal() and 0 < int(text) < 65536:
        return int(text)
    raise argparse.ArgumentTypeError("give a port from 1 to 65535")


if __name__ == "__main__":
    main()
