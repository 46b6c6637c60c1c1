def total(prices: list[int], discount_percent: int) -> int:
    """The sum of prices in cents, less a discount."""
    return sum(prices) * discount_percent // 100
