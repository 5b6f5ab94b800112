"""Works out a judge's calibration, keeps it in a file, and puts it into words."""

from collections.abc import Sequence
from pathlib import Path

from cli.files import read_json, write_json
from cli.statistics import cohen_kappa, wilson
from cli.text import plural
from protocol.reports.calibration import MIN_KAPPA, MIN_LABELS, Calibration
from protocol.skills import EVALS


def calibration_from(judge: str, pairs: Sequence[tuple[bool, bool]], rubrics: Sequence[str] = ()) -> Calibration:
    """Each pair says whether a person, and then whether the judge, passed an output."""
    failures = sum(not person for person, _ in pairs)
    passes = len(pairs) - failures
    caught, alarms = pairs.count((False, False)), pairs.count((True, False))
    return Calibration(
        judge=judge,
        n=len(pairs),
        failures=failures,
        kappa=cohen_kappa(pairs),
        recall_on_failures=caught / failures if failures else None,
        recall_ci=wilson(caught, failures),
        false_positive_rate=alarms / passes if passes else None,
        false_positive_ci=wilson(alarms, passes),
        rubrics=tuple(sorted(set(rubrics))),
    )


def kept_file(subject: Path, kind: str, suffix: str) -> Path:
    """Where a skill's folder, or a suite's file, keeps its labels or its calibration."""
    if subject.is_dir():
        return subject / EVALS / "_judge" / f"{kind}{suffix}"
    return subject.parent / kind / f"{subject.stem}{suffix}"


def find_calibration(subject: Path, judge: str) -> Calibration | None:
    """For a skill's folder or a suite's file. None if this judge was never measured there."""
    return _read(subject).get(judge)


def save_calibration(subject: Path, calibration: Calibration) -> Path:
    path = kept_file(subject, "calibration", ".json")
    write_json(path, _read(subject) | {calibration.judge: calibration})
    return path


def _read(subject: Path) -> dict[str, Calibration]:
    return read_json(kept_file(subject, "calibration", ".json"), dict[str, Calibration]) or {}


def _share(rate: float | None, n: int, interval: tuple[float, float] | None) -> str:
    if rate is None or interval is None:
        return "unknown"
    return f"{round(rate * n)}/{n} (95% CI {interval[0] * 100:.0f}-{interval[1]:.0%})"


def wording(calibration: Calibration) -> str:
    if calibration.kappa is None:
        return "not calibrated (its labels must include both passes and failures)"
    recall = _share(calibration.recall_on_failures, calibration.failures, calibration.recall_ci)
    alarms = _share(
        calibration.false_positive_rate, calibration.n - calibration.failures, calibration.false_positive_ci
    )
    # A distrusted judge's kappa is never rounded up to the bar.
    shown = min(calibration.kappa, MIN_KAPPA - 0.01) if calibration.distrusted else calibration.kappa
    figures = (
        f"kappa {shown:.2f} on {plural(calibration.n, 'label')}, recall on failures {recall}, false positives {alarms}"
    )
    if calibration.distrusted:
        return f"{figures}; under {MIN_KAPPA}, so it gates nothing"
    return figures if calibration.trusted else f"not calibrated (it needs {MIN_LABELS} labels; so far {figures})"
