def discounted(cents, percent):
    """The price after a discount, in whole cents."""
    return cents - cents * percent // 10
