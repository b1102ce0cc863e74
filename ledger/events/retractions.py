"""How a correction takes evidence out of one endpoint's scores. The originals stay."""

from ledger.events.base import EndpointEvent, Int


class EvidenceRetracted(EndpointEvent, frozen=True, tag="evidence.retracted"):
    correction: str
    probes: tuple[Int, ...] = ()  # by seq
    purchases: tuple[str, ...] = ()  # by nonce; the money stays recorded
    evaluations: tuple[str, ...] = ()  # by nonce
