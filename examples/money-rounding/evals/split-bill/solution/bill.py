def split(cents, people):
    """Divide an amount between people."""
    share, left_over = divmod(abs(cents), people)
    shares = [share] * (people - left_over) + [share + 1] * left_over
    return [-share for share in shares] if cents < 0 else shares
