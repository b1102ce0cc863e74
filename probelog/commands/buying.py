"""Commands that buy, and resolve what was paid."""

from collections import Counter
from typing import TYPE_CHECKING

from api.pages import wording
from ledger.errors import ProbelogError, UsageError
from probelog.deployment import open_deployment
from probelog.jobs.admission import admit_lost_payments
from probelog.jobs.reconcile import reconcile_payments
from probelog.terminal import DEFAULT_DATA, Data, Flag, Json, report
from probers.buying.records import set_paused
from probers.buying.stops import Stopped
from probers.chain.errors import ChainUnreadable, NoProvider
from projections.answers.spending import read_spending

if TYPE_CHECKING:
    from probers.buying.results import Result, Summary


async def buy(
    *urls: str,
    dry_run: Flag = False,
    pause: Flag = False,
    resume: Flag = False,
    data: Data = DEFAULT_DATA,
    json: Json = False,
) -> int:
    """Buy from endpoints with the wallet in PROBELOG_WALLET_KEY, within the budget.

    It exits with 1 if buying has stopped, or if a URL that you named was not paid.

    Parameters
    ----------
    urls
        Buy these now, skipping the schedule and never the caps. With none, all that are due.
    dry_run
        Show each endpoint's next window or refusal, and a forecast of 30 days. It needs no key,
        and signs and records nothing.
    pause
        Stop every process that uses this ledger before its next signature.
    resume
        Undo --pause.
    """
    if (pause or resume) and (urls or dry_run or pause == resume):
        raise UsageError("Give --pause or --resume alone: each switches all buying.")
    async with open_deployment(data, appending=not dry_run) as deployment:
        if pause or resume:
            async with deployment.projections.current() as view:
                was_paused = (await read_spending(view)).paused_at is not None
            await set_paused(deployment.ledger, pause, was_paused, view.size)
            text = "Buying is paused. Open payments are still reconciled."
            if resume:
                waiting = (await admit_lost_payments(deployment)).waiting
                text = f"Buying is not paused. {waiting or ''}".rstrip()
            report({"paused": pause}, text, json=json)
            return 0

        from probelog.jobs.buy import buy_due, rehearse  # the switch must not wait for imports

        try:
            summary = await (rehearse if dry_run else buy_due)(deployment, urls)
        except Stopped as error:
            raise ProbelogError(
                f"Buying has stopped, and nothing more was signed. {error}"
            ) from None
        except NoProvider:
            raise
        except ChainUnreadable as error:
            advice = "Nothing more was signed. Check its rpc_url, or try again later."
            raise ChainUnreadable(f"{error} {advice}") from None
    report(summary, _in_words(summary), json=json)
    unpaid = summary.paused or any(result.action != "authorized" for result in summary.results)
    return 1 if urls and not dry_run and unpaid else 0


def _in_words(summary: "Summary") -> str:
    lines = [f"{_verdict(result)}  {result.url}  {result.detail}" for result in summary.results]
    if summary.dry_run:
        lanes = Counter[str](result.lane for result in summary.results if result.lane)
        lines.append(f"Planned: {summary.planned:,}{_counts(lanes)}. Nothing was signed.")
    else:
        advice = " `probelog reconcile` resolves them on chain." if summary.authorized else ""
        lines.append(f"Payments sent: {summary.authorized:,}.{advice}")
    if summary.refused:
        lines.append(f"Refused: {summary.refused:,}{_counts(Counter(summary.refusals))}.")
        lines += [f"  {code}: {wording.REFUSALS[code].text}" for code in summary.refusals]
    lines.append(f"Today: {summary.spent_today_usdc} of {summary.daily_budget_usdc} USDC.")
    if budget := summary.test_budget_usdc:
        lines.append(f"On test networks: {summary.test_spent_today_usdc} of {budget} test USDC.")
    if summary.forecast:
        lines.append(f"Forecast: {summary.forecast.summary}")
    if summary.paused:
        lines.append("Buying is paused. `probelog buy --resume` starts it again.")
    return "\n".join(line.rstrip() for line in [*lines, *summary.alarms])


def _verdict(result: "Result") -> str:
    if result.action in ("planned", "authorized"):
        window = f" {result.lane:8} {result.opens} to {result.closes}" if result.opens else ""
        return f"{result.action:10} {f'{result.price_usdc} USDC':19}{window}"
    return f"{result.action:10} {result.reason or '':19}"


def _counts(counts: Counter[str]) -> str:
    parts = [f"{count:,} {name}" for name, count in counts.most_common()]
    return f" ({', '.join(parts)})" if parts else ""


async def reconcile(*, data: Data = DEFAULT_DATA, json: Json = False) -> None:
    """Resolve open payments on their chains. This needs no wallet key and spends nothing."""
    async with open_deployment(data, appending=True) as deployment:
        try:
            done = await reconcile_payments(deployment, trace_all=True)
        except NoProvider:
            raise
        except ChainUnreadable as error:
            advice = "Open payments stay pending. Check its rpc_url, or try again later."
            raise ChainUnreadable(f"{error} {advice}") from None
        admission = await admit_lost_payments(deployment)
    text = f"{done.settled:,} settled, {done.expired:,} expired, {done.pending:,} still pending."
    if done.interrupted:
        text += f" Interrupted before an answer, which counts against nobody: {done.interrupted:,}."
    if done.excused:
        text += f" Unsettled in a shared outage, which counts against nobody: {done.excused:,}."
    if done.traced:
        text += f" Transactions found for earlier settlements: {done.traced:,}."
    if done.untraced:
        text += (
            f" Settled, with the transaction not found: {done.untraced:,}. To find them, add a"
            " provider with logs or more history to that chain's rpc_url."
        )
    if admission.admitted:
        text += f" Payments admitted that the restored ledger lacked: {len(admission.admitted):,}."
    if admission.waiting:
        text += f" {admission.waiting}"
    report(done, text, json=json)
