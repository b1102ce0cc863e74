"""The settings of accounts."""

from ledger.config import Section


class AccountSettings(Section, frozen=True):
    signup: bool = True
