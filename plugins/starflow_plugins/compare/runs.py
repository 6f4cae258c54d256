"""How finished runs differ: in their settings, and in their metrics beyond noise."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from starflow import StarflowError
from starflow.api import interval, unknown, unpacked

Measure = tuple[str, str, str]  # a task, a split and a metric


def _flat(options: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _settings(workflow: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """By step. What `tune` chose lines up with the settings of another run's `train`."""
    entries: list[Any] = [
        (s, {}) if isinstance(s, str) else next(iter(s.items())) for s in workflow["steps"]
    ]
    found = {"": {"seed": workflow["seed"], "steps": " ".join(name for name, _ in entries)}}
    for name, options in entries:
        key = options.pop("id", "train" if name == "tune" else name)
        found[key] = dict(_flat(options, f"{key}."))
    return found


class FinishedRun:
    def __init__(self, folder: Path) -> None:
        self.name, folder = str(folder), folder.expanduser()
        self.values: dict[Measure, float | None] = {}
        self.resampled: dict[Measure, Any] = {}
        self.test_sets: dict[Measure, str] = {}
        try:
            self.settings = _settings(yaml.safe_load((folder / "workflow.yaml").read_bytes()))
            metrics = json.loads((folder / "metrics.json").read_bytes())
            for task, splits in metrics["tasks"].items():
                for split, result in splits.items():
                    kept = metrics.get("bootstrap", {}).get(task, {}).get(split, {})
                    self._add(task, split, result, kept)
        except OSError as error:
            why = f"{error.filename}: {error.strerror}"
            raise StarflowError(f"{folder} is not a finished run's folder; {why}") from None
        except (ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError):
            raise StarflowError(f"{folder} has a damaged workflow.yaml or metrics.json") from None

    def _add(self, task: str, split: str, result: dict[str, Any], kept: dict[str, Any]) -> None:
        """In what `evaluate` gave, the metrics stand before the count of queries."""
        for metric in list(result)[: list(result).index("queries") if "queries" in result else 0]:
            measure = task, split, metric
            self.values[measure] = result[metric]
            if metric in kept.get("resampled", {}):
                self.resampled[measure] = unpacked(kept["resampled"][metric])
                self.test_sets[measure] = kept["test_set"]


def differing_settings(runs: Sequence[FinishedRun]) -> dict[str, dict[str, Any]]:
    """For each setting, its value in each run. A step that only one run has shows in `steps`."""
    found = {}
    for step in dict.fromkeys(step for run in runs for step in run.settings):
        having = {run.name: run.settings[step] for run in runs if step in run.settings}
        for name in dict.fromkeys(name for options in having.values() for name in options):
            first, *others = (options.get(name) for options in having.values())
            if any(other != first for other in others):
                found[name] = {run.name: having.get(run.name, {}).get(name) for run in runs}
    return found


def _against(run: FinishedRun, first: FinishedRun, measure: Measure) -> dict[str, Any]:
    value, base = run.values[measure], first.values.get(measure)
    if run is first or value is None or base is None:
        return {}
    if measure not in run.resampled.keys() & first.resampled.keys():
        return {"verdict": "no resamples"}
    if run.test_sets[measure] != first.test_sets[measure]:
        return {"verdict": "another test set"}
    ours, theirs = run.resampled[measure], first.resampled[measure]
    low, high = interval(ours[: len(theirs)] - theirs[: len(ours)])
    verdict = "higher" if low > 0 else "lower" if high < 0 else "within noise"
    return {"difference": value - base, "difference_interval": (low, high), "verdict": verdict}


def results(runs: Sequence[FinishedRun], metrics: Sequence[str] = ()) -> list[dict[str, Any]]:
    """A row for each metric of each run, with its difference from the first run's."""
    measures = dict.fromkeys(measure for run in runs for measure in run.values)
    if not measures:
        raise StarflowError("none of these runs has metrics; add an `evaluate` step")
    measured = dict.fromkeys(metric for _, _, metric in measures)
    for metric in metrics - measured.keys():
        raise unknown("metric", metric, measured)
    return [
        dict(zip(("task", "split", "metric"), measure, strict=True))
        | {"run": run.name, "value": run.values[measure]}
        | {"interval": interval(run.resampled[measure]) if measure in run.resampled else None}
        | dict.fromkeys(["difference", "difference_interval", "verdict"])
        | _against(run, runs[0], measure)
        for measure in measures
        for run in runs
        if measure in run.values and (measure[2] in metrics or not metrics)
    ]
