"""The verdicts that a dispute about a wallet or an agent concerns."""

from ledger.events.wallets import Subject
from projections.folds.verdicts import VERDICTS, subject_key
from projections.rules.networks import NETWORK_IDS
from projections.store.view import View


async def disputed_subjects(view: View, wallet: str, agent: str | None) -> list[Subject]:
    """Only subjects that have a verdict already, on any chain. `agent` is an `agent_key`."""
    if agent:
        network, agent_id = agent.split()
        possible = [Subject("agent", network, agent_id)]
    else:
        networks = NETWORK_IDS.values()
        possible = [Subject(kind, net, wallet) for kind in ("payee", "wallet") for net in networks]
    found = await view.get_many(VERDICTS, [subject_key(subject) for subject in possible])
    return [issued.verdict.subject for issued in found.values()]
