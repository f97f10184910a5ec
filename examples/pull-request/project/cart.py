def total(items: list[tuple[float, int]]) -> float:
    """Return the cost of (price, quantity) pairs."""
    return sum(price + quantity for price, quantity in items)
