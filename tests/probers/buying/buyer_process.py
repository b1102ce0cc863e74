"""A real buyer in a process of its own, which is killed at a chosen step of some purchase."""

import asyncio
import inspect
import os
import signal
import time
from pkgutil import resolve_name

import time_machine

import probers.buying.evm  # noqa: F401  (loaded once, before the processes are forked)
from probelog.deployment import open_deployment
from probelog.jobs.buy import buy_due
from probelog.jobs.reconcile import reconcile_payments
from probers.buying import shares
from probers.checking import evaluation

STEPS = {
    "quoted": "probelog.jobs.buy:get_quote",
    "signed": "probers.buying.purchase:payment_of",
    "reserving": "probers.buying.budget:check_funds",  # under the ledger's write lock
    "reserved": "probers.buying.purchase:reserve",
    "answered": "probers.buying.waiting:Wait.for_goods",
    "recorded": "probers.buying.purchase:record_once",
    "evaluated": "probers.buying.purchase:evaluate",
    "found_on_chain": "probelog.jobs.reconcile:lost_answer",
}


def die_after(step, calls):
    owner_name, _, name = STEPS[step].replace(":", ".").rpartition(".")
    owner = resolve_name(owner_name)
    original, results = getattr(owner, name), []

    def counted(result):
        results.append(result)
        if len(results) == calls:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    def plain(*args, **kwargs):
        return counted(original(*args, **kwargs))

    async def awaited(*args, **kwargs):
        return counted(await original(*args, **kwargs))

    setattr(owner, name, awaited if inspect.iscoroutinefunction(original) else plain)


async def checked_here(job, *arguments):
    """Starting workers for each short-lived buyer would be most of the test's time."""
    return job(*arguments)


def run(folder, keys, ahead_s, urls, death=None):
    async def work():
        async with open_deployment(folder) as deployment:
            await reconcile_payments(deployment)
            await buy_due(deployment, urls)

    os.environ.update(keys)
    evaluation.isolated = checked_here
    shares.SHARE_PERCENT = 100  # its sellers are all on one address, which is one domain
    if death:
        die_after(*death)
    with time_machine.travel(time.time() + ahead_s):
        asyncio.run(work())
