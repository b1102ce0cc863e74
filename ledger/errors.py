"""The root of Probelog's errors. Each message is a sentence with the cause and the fix."""


class ProbelogError(Exception):
    """Something the operator can act on: shown as its message, never as a traceback."""


class UsageError(ProbelogError):
    """A wrong argument, file or setting."""


class InvalidEvent(ProbelogError):
    """An event breaks the format, so it was not appended or cannot be read."""


class TooOld(ProbelogError):
    """The ledger uses an event type, format or rules version that this release lacks."""


class ClockJumped(ProbelogError):
    """The clock is so far past the last entry that the operator must confirm it."""


class StorageError(ProbelogError):
    """The database refused or failed."""


class DamagedStorage(StorageError):
    """What is stored is not what was written."""


class DamagedFile(DamagedStorage):
    """A database file that SQLite itself cannot read."""

    def __init__(self, message: str, file_name: str) -> None:
        super().__init__(message)
        self.file_name = file_name


class BadProof(ProbelogError):
    """A Merkle proof does not prove what it claims."""


class BadNote(ProbelogError):
    """A signed note, checkpoint or key is malformed, or its signature is wrong."""
