"""The `tune` step.

A budget pays for few trials, and the presets start near the best settings. So this walks uphill
from the preset, one option at a time, where a global optimiser would spend them all on exploring.
"""

import json
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import yaml

from starflow import Output, Run, StarflowError, Step
from starflow.api import (
    InMemoryTraining,
    Options,
    Positive,
    Train,
    TrainingSet,
    TrainOptions,
    TrainSettings,
    Validation,
    datasets,
    replacing,
    typed,
)

# Each option with its factor, in the order tried. Its inverse is tried if it does not help.
_MOVES = {
    "regularization": 0.5,
    "dim": 2.0,
    "learning_rate": 0.5,
    "epochs": 2.0,
    "temperature": 0.7,
    "negatives": 2.0,
}
_COSTLY = ("epochs", "dim", "negatives")  # the time of training grows with these
_FINEST = 0.25  # the least power of a factor
_CLEARLY = 1.005  # a smaller gain on validation data is mostly luck


class Trial(Options):
    change: str
    settings: TrainSettings
    valid_mrr: float
    seconds: float


def _scaled(settings: TrainSettings, option: str, factor: float) -> TrainSettings:
    options = settings.model_dump()
    for holder in [options] if option in options else options["tasks"].values():
        value = holder[option] * factor
        holder[option] = max(round(value), 1) if option in _COSTLY else float(f"{value:.2g}")
    return typed(TrainSettings, options)


class Journal:
    """The trials so far, kept among the run's checkpoints."""

    def __init__(self, run: Run, key: str, fingerprint: str) -> None:
        self._path = run.folder and run.folder.checkpoints / f"{key}.json"
        self._fingerprint, self.trials = fingerprint, list[Trial]()
        if not (run.folder and self._path and self._path.exists()):
            return
        with suppress(ValueError, LookupError, TypeError):
            saved = json.loads(self._path.read_bytes())
            if saved["fingerprint"] == fingerprint and (run.resume or not run.folder.overwrite):
                self.trials = list(map(Trial.model_validate, saved["trials"]))
                run.note(f"{key}: going on after trial {len(self.trials)}")
        if run.resume and not self.trials:
            raise StarflowError(
                "cannot resume: the inputs or the settings have changed since the last trial; "
                "leave out --resume to start afresh"
            )

    def add(self, trial: Trial) -> None:
        self.trials.append(trial)
        if self._path:
            trials = [each.model_dump() for each in self.trials]
            with replacing(self._path) as path:
                path.write_text(json.dumps({"fingerprint": self._fingerprint, "trials": trials}))


def climb(
    best: Trial, options: Sequence[str], attempt: Callable[[Trial, str, float], Trial | None]
) -> Trial:
    """Goes on with a move while it helps. When none does, the moves are halved."""
    power = 1.0
    while power >= _FINEST:
        before = best
        for option in options:
            start = best
            for factor in (_MOVES[option] ** power, _MOVES[option] ** -power):
                while (tried := attempt(best, option, factor)) and (
                    tried.valid_mrr > best.valid_mrr * _CLEARLY
                ):
                    best = tried
                if best is not start or option in _COSTLY:  # less of these seldom ranks better
                    break
        power /= 2 if best is before else 1
    return best


class Tune(Train):
    """In place of `train`: searches its settings on validation data, and trains with the best.
    The options that you set stay fixed."""

    name = "tune"

    seconds: Positive = 60
    """The time for the whole step. The preset's own settings are trained however long they take."""
    path: Output | None = None
    """The workflow with `train` and the best settings; by default the step's name, as .yaml."""

    @property
    def files(self) -> list[str]:
        return [self.path or f"{self.key}.yaml"]

    def check(self, before: Sequence[Step], registry: Any) -> None:
        if self.start_from or (self.partitions or 1) > 1:
            raise StarflowError("it takes no `start_from` or `partitions`; use `train` for those")
        super().check(before, registry)

    def _train(self, run: Run, number: int, settings: TrainSettings | None) -> None:
        options = self.model_dump(include=set(TrainOptions.model_fields), exclude_unset=True)
        options |= settings.model_dump(exclude_none=True) if settings else {}
        typed(Train, options | {"id": f"{self.key}-{number}"}).run(run)

    def _default(self, run: Run) -> Trial:
        started = time.perf_counter()
        self._train(run, 1, None)
        assert run.fit is not None
        return Trial(
            change="the preset",
            settings=run.fit.settings,
            valid_mrr=max(epoch.get("valid_mrr", 0) for epoch in run.fit.summary["history"]),
            seconds=time.perf_counter() - started,
        )

    def _search(self, run: Run) -> tuple[list[Trial], Trial]:
        started = time.perf_counter()
        data = run.data | {
            name: each.with_splits({s: rows for s, rows in each.splits.items() if s != "test"})
            for name, each in datasets(run.data).items()
        }
        if not any(each.splits.get("valid") for each in datasets(data).values()):
            raise StarflowError(
                f"{self.key}: there is no valid split; give the adapter one, or add a `split` step"
            )
        encoded = TrainingSet(data)
        given = self.model_dump(exclude={"seconds"}, exclude_unset=True)
        journal = Journal(run, self.key, repr([encoded.fingerprint(), run.seed, given]))
        deadline = started + self.seconds - sum(trial.seconds for trial in journal.trials)

        def record(trial: Trial) -> Trial:
            journal.add(trial)
            number = len(journal.trials)
            run.note(f"{self.key}-{number}: {trial.change}: validation MRR {trial.valid_mrr:.4f}")
            return trial

        first = journal.trials[0] if journal.trials else record(self._default(run))
        validation = Validation(encoded, first.settings, run.threads)
        if not validation or (first.settings.partitions or 1) > 1:
            why = "is too large to search" if validation else "has no validation data to rank"
            run.note(f"{self.key}: the preset's settings stand, as the model {why}", warn=True)
            return journal.trials, first

        def attempt(best: Trial, option: str, factor: float) -> Trial | None:
            settings, began = _scaled(best.settings, option, factor), time.perf_counter()
            if earlier := [trial for trial in journal.trials if trial.settings == settings]:
                return earlier[0]
            # If it wins, it is trained once more, with checkpoints and all the known facts.
            if began + 2 * best.seconds * (factor if option in _COSTLY else 1) > deadline:
                return None
            change = f"{option} times {factor:.2g}"

            def progress(done: float, detail: str) -> None:
                run.progress(self.key, done, change)
                if 2 * time.perf_counter() - began > deadline:  # it is slower than foreseen
                    raise TimeoutError

            try:
                loop = InMemoryTraining(encoded, settings, run.seed, run.threads, None, validation)
                loop.run(progress, None)
                score = loop.at.best
            except TimeoutError:
                return None
            except StarflowError:  # it overflowed, or would not fit in memory
                score = 0.0
            seconds = time.perf_counter() - began
            return record(Trial(change=change, settings=settings, valid_mrr=score, seconds=seconds))

        fixed = self.model_fields_set.union(*(t.model_fields_set for t in self.tasks.values()))
        return journal.trials, climb(first, [o for o in _MOVES if o not in fixed], attempt)

    def _as_workflow(self, run: Run) -> str:
        workflow = yaml.safe_load(run.as_yaml())
        for step in workflow["steps"]:
            if isinstance(step, dict) and step.get(self.name, {"id": ""}).get("id") == self.id:
                options = step.pop(self.name)
                step["train"] = {k: v for k, v in options.items() if k in Train.model_fields}
        return yaml.safe_dump(workflow, sort_keys=False, allow_unicode=True, width=100)

    def run(self, run: Run) -> None:
        run.fit = None
        trials, best = self._search(run)
        number = trials.index(best) + 1
        if number > 1 or run.fit is None:
            self._train(run, number, best.settings)
        self._chosen = best.settings
        tried = [trial.model_dump(exclude={"settings"}) for trial in trials]
        run.metrics[self.key] = {"best_trial": number, "trials": tried}
        run.note(f"{self.key}: trial {number} of {len(trials)} is kept")
        if run.folder is not None:
            with run.output(self.files[0]) as path:
                path.write_text(self._as_workflow(run), encoding="utf-8")
