"""Integer division that rounds half up. A float appears only to print a finished decimal."""

from fractions import Fraction


def divide(numerator: int, denominator: int) -> int:
    return (2 * numerator + denominator) // (2 * denominator)


def ratio(part: int, whole: int, places: int = 4) -> float | None:
    """Null where nothing was measured."""
    scale: int = 10**places
    return divide(part * scale, whole) / scale if whole else None


def share(exact: Fraction | None) -> float | None:
    return None if exact is None else ratio(exact.numerator, exact.denominator)


def points(tenths: int | None) -> float | None:
    return None if tenths is None else tenths / 10
