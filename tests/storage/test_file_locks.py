import pytest

from ledger.errors import StorageError
from ledger.storage.file_locks import file_lock


async def test_a_waiter_gives_up_with_the_cause_and_leaves_the_lock_to_its_holder(tmp_path):
    path = tmp_path / "locks" / "work.lock"
    async with file_lock(path, 0.001):
        for _ in range(2):
            with pytest.raises(StorageError, match="Another process has held"):
                async with file_lock(path, 0.001, timeout_s=0.01):
                    pass
    async with file_lock(path, 0.001, timeout_s=0):
        assert path.exists()
