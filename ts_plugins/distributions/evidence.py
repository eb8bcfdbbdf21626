"""How far to believe what a limited amount of data says."""


def evidence(windows: int, horizon: int) -> float:
    """About how many independent forecasts this many overlapping windows are worth."""
    return 1 + windows / horizon


def trust(amount: float, half: float) -> float:
    """The weight of an estimate against what was believed before. They count the same when the
    `amount` of data is `half`."""
    return amount / (amount + half)
