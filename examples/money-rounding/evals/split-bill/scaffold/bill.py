def split(cents, people):
    """Divide an amount between people."""
    return [round(cents / people)] * people
