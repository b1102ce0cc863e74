"""The list of sealed days, and the entries that give a day the status `verified`."""

from anchoring.blocks import Header, check_block
from anchoring.proofs import BadTimestamp, BlockClaim, Proof
from ledger.entries import Entry
from ledger.events.anchors import AnchorVerified
from probelog.audit.replays.base import Before, Derived, Route
from projections.answers.digests import digest_list
from projections.folds.digests import DIGESTS


async def _check_header(entry: Entry, before: Before) -> str | None:
    """Whether the recorded header is Bitcoin's, with enough work, is for check 5."""
    event = entry.event
    if not isinstance(event, AnchorVerified) or not (day := await before.get(DIGESTS, event.day)):
        return "Its day has no seal."
    header = Header(bytes.fromhex(event.header))
    if (header.hash, header.time_ms) != (event.block_hash, event.block_time):
        return "Its block hash or time is not its header's."
    claim = BlockClaim(event.block_height, header.merkle_root)
    proofs = [anchor.proof for anchor in day.anchors if anchor.calendar == event.calendar]
    try:
        if claim not in Proof(day.seal.checkpoint.encode()).add_recorded(proofs).blocks:
            return "No recorded proof leads to its header."
        check_block(claim, header, event.day, min_work_bits=1)
    except BadTimestamp as error:
        return str(error)
    return None


DIGEST_LIST = Route("/api/digests", lambda view, _: digest_list(view))
HEADERS = Derived("recorded_headers", (AnchorVerified,), _check_header)
