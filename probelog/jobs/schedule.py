"""Every job that `serve` runs and `status` watches."""

from probelog.jobs import Job, on_first_run
from probelog.jobs.admission import ADMISSION
from probelog.jobs.anchor import ANCHOR
from probelog.jobs.buy_schedule import BUY
from probelog.jobs.catalog import CATALOG
from probelog.jobs.chain import CHAIN
from probelog.jobs.copies import BACKUP, EXPORT
from probelog.jobs.disputes import DISPUTES
from probelog.jobs.integrity import INTEGRITY
from probelog.jobs.outcomes import OUTCOMES
from probelog.jobs.probe_schedule import PROBE
from probelog.jobs.reconcile import RECONCILE
from probelog.jobs.sales import SALES
from probelog.jobs.sanctions import SANCTIONS
from probelog.jobs.witness import WITNESS

# These are never overdue: the doctor posts what it finds, and the other work waits in private.
DOCTOR = Job("doctor", on_first_run("probelog.operator.doctor:examine_for_health"), poll_s=300)
SUBMISSIONS = Job("submissions", on_first_run("probelog.jobs.submissions:sync_submitted"), poll_s=5)
WATCHLISTS = Job("watchlists", on_first_run("probelog.jobs.customers:check_watches"), poll_s=10)
WEBHOOKS = Job("webhooks", on_first_run("probelog.jobs.customers:send_webhooks"), poll_s=1)

JOBS = (
    ADMISSION,
    ANCHOR,
    BACKUP,
    BUY,
    CATALOG,
    CHAIN,
    DISPUTES,
    DOCTOR,
    EXPORT,
    INTEGRITY,
    OUTCOMES,
    PROBE,
    RECONCILE,
    SALES,
    SANCTIONS,
    SUBMISSIONS,
    WATCHLISTS,
    WEBHOOKS,
    WITNESS,
)
