"""Small faults in plain data, for testing what reads it."""


def mutations(value, replacements):
    """`value` with each of its parts in turn left out, or replaced by each of `replacements`."""
    yield from replacements
    if isinstance(value, dict):
        for key, part in value.items():
            yield {other: kept for other, kept in value.items() if other != key}
            yield from (value | {key: changed} for changed in mutations(part, replacements))
    elif isinstance(value, list):
        for n, part in enumerate(value):
            yield from ([*value[:n], changed, *value[n + 1 :]] for changed in mutations(part, replacements))
