"""The receipts of routed payments."""

from collections.abc import Mapping
from typing import Any

import msgspec

from ledger.checkpoints import Checkpoint
from probelog.audit.replays.base import Scorecard
from projections.answers.receipts import SCORECARD_KIND, receipt_of
from projections.folds.routed import ROUTED
from projections.store.view import View


async def _card(view: View, card: Mapping[str, Any], head: Checkpoint) -> str | None:
    routed = await view.get(ROUTED, card["route_id"])
    if routed is None or routed.seq != head.size - 1:
        return None
    return msgspec.json.encode(receipt_of(routed, head)).decode()


RECEIPT = Scorecard(SCORECARD_KIND, _card)
