"""The signing keys in a data folder's `keys/`, readable by their owner alone."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nacl.signing import SigningKey

from ledger.errors import UsageError

FOLDER_NAME = "keys"


@dataclass(frozen=True)
class Keys:
    log: SigningKey
    scorecard: SigningKey

    @classmethod
    def create(cls, folder: Path) -> Self:
        keys = folder / FOLDER_NAME
        keys.mkdir(mode=0o700)
        return cls(_create_key(keys / "log.key"), _create_key(keys / "scorecard.key"))

    @classmethod
    def load(cls, folder: Path) -> Self:
        keys = folder / FOLDER_NAME
        return cls(_load_key(keys / "log.key"), _load_key(keys / "scorecard.key"))


def _create_key(path: Path) -> SigningKey:
    key = SigningKey.generate()
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(bytes(key).hex() + "\n")
        file.flush()
        os.fsync(file.fileno())
    return key


def _load_key(path: Path) -> SigningKey:
    try:
        return SigningKey(bytes.fromhex(path.read_text()))
    except OSError as error:
        raise UsageError(f"Could not read {path}: {error.strerror}. Restore a backup.") from error
    except ValueError:
        raise UsageError(f"{path} is not a key of 64 hex digits. Restore a backup.") from None
