"""Integer division that rounds half up. A float appears only to print a finished decimal."""


def divide(numerator: int, denominator: int) -> int:
    return (2 * numerator + denominator) // (2 * denominator)


def ratio(part: int, whole: int, places: int = 4) -> float | None:
    """Null where nothing was measured."""
    scale: int = 10**places
    return divide(part * scale, whole) / scale if whole else None
