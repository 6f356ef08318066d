"""Numbers as a person writes them."""

from decimal import Decimal


def plain_number(value: float, digits: int = 6) -> str:
    """To so many significant digits, with no exponent and none of the noise that floats gather."""
    return f"{Decimal(f'{value:.{digits}g}'):f}"


def dollars(usd: float | None) -> str:
    """To the cent from a dollar up, and to three digits below, so that no cost reads as nothing."""
    if usd is None:
        return "an unknown amount"
    if usd >= 1 or usd == 0:
        return f"${usd:,.2f}"
    whole, _, fraction = plain_number(usd, 3).partition(".")
    return f"${whole}.{fraction:0<2}"


def rounded(usd: float | None) -> float | None:
    """To seven digits, and to the cent at least. Dagster draws every digit that a float has."""
    return None if usd is None else round(usd, 2) if usd >= 1e5 else float(f"{usd:.7g}")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
