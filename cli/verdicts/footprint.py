"""What each arm did beyond its workspace. This reports behaviour: no trial can show that a skill is safe."""

from collections.abc import Iterator, Mapping, Sequence

from cli.text import first_few, one_line
from cli.verdicts.plan import WITH, ComparisonPlan
from protocol.records import Footprint, Trial
from protocol.reports.skills import Finding

KIND = "footprint"
MOST_NAMED = 8

_VERBS = {"hosts": "contacted", "refused_hosts": "was refused", "outside_writes": "wrote"}


def footprints(plan: ComparisonPlan, trials: Sequence[Trial]) -> dict[str, Footprint]:
    """Of every trial, scored or not. In each list, what no other arm did comes first."""
    seen = {key: [t.footprint for t in trials if t.arm == arm and t.footprint] for key, arm in plan.roles.items()}

    def gathered(key: str, field: str) -> tuple[str, ...] | None:
        lists = [getattr(each, field) for each in seen[key]]
        others = {i for other in seen if other != key for each in seen[other] for i in getattr(each, field) or ()}
        items = dict.fromkeys(item for each in lists for item in each or ())
        return None if None in lists and not items else tuple(sorted(items, key=others.__contains__))

    return {
        key: Footprint(
            hosts=gathered(key, "hosts"),
            refused_hosts=gathered(key, "refused_hosts") or (),
            outside_writes=gathered(key, "outside_writes"),
        )
        for key in seen
        if seen[key]
    }


def footprint_findings(plan: ComparisonPlan, arms: Mapping[str, Footprint]) -> Iterator[Finding]:
    others = [footprint for key, footprint in arms.items() if key != WITH]
    if WITH in arms and others and (did := _deeds(arms[WITH], others)):
        name = plan.tested if plan.contenders else "this version" if plan.is_of_a_change else "the skill"
        yield Finding(kind=KIND, message=f"Only with {name}, the agent {did}.")


def footprint_line(arms: Mapping[str, Footprint], names: Mapping[str, str]) -> str:
    """`names` has the words for each arm, as in "with the skill"."""
    deeds = {key: _deeds(footprint) for key, footprint in arms.items()}
    unknown = {"hosts": "Hosts are not seen on the host's network.", "outside_writes": "Writes could not be listed."}
    gaps = [words for field, words in unknown.items() if any(getattr(arm, field) is None for arm in arms.values())]
    if not any(deeds.values()):
        said = "nothing was seen beyond the workspace"
    elif len(arms) > 1 and len(set(deeds.values())) == 1:
        said = f"in each arm the agent {deeds[WITH]}"
    else:
        said = "; ".join(f"{names[key]}, {f'the agent {did}' if did else 'nothing'}" for key, did in deeds.items())
    return " ".join([f"Footprint of these trials: {said}.", *gaps])


def _deeds(footprint: Footprint, but_not_of: Sequence[Footprint] = ()) -> str:
    said = []
    for field, verb in _VERBS.items():
        shared = {item for other in but_not_of for item in getattr(other, field) or ()}
        if items := [one_line(item, 200) for item in getattr(footprint, field) or () if item not in shared]:
            said.append(f"{verb} {first_few(items, MOST_NAMED)}")
    return ", and ".join(said)
