"""Work for customers. It is private, so the health check says nothing of it."""

from probelog.service.job import Job, on_first_run

WEBHOOKS = Job("webhooks", on_first_run("probelog.jobs.webhooks:send_webhooks"), poll_s=1)
WATCHLISTS = Job("watchlists", on_first_run("probelog.jobs.watchlists:check_watches"), poll_s=10)
