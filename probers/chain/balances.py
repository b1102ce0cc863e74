"""What a wallet held over a stretch of blocks."""

from collections import Counter

from probers.chain.nonces import MAX_SEARCH_QUERIES
from probers.chain.reader import ChainReader
from probers.chain.settlements import TRANSFER, topic_of


async def balances(chain: ChainReader, wallet: str, first: int, last: int, now: int) -> set[int]:
    """Its balance at the end of each block from `first` to `last`.

    It reads the balance at the block `now`, which is no earlier, and undoes the transfers since.
    """
    balance = await chain.usdc_balance(wallet, now)
    topic, gains = topic_of(wallet), Counter[int]()
    for sign, topics in ((-1, [TRANSFER, topic]), (1, [TRANSFER, None, topic])):
        async for log in chain.logs(
            chain.token, topics, first + 1, now, whole=True, max_queries=MAX_SEARCH_QUERIES
        ):
            gains[log.block_number] += sign * int(log.data, 16)
    during = set()
    for number in sorted(gains, reverse=True):
        if number <= last:
            during.add(balance)
        balance -= gains[number]
    return {balance, *during}
