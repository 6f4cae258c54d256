"""The `report` step, which ends every run that has a folder."""

from importlib.resources import files
from typing import Any

import numpy as np

from starflow import Output, Ranks, Run, Step, __version__
from starflow.api import Array, Evaluation, blockwise, sample
from starflow_plugins.report import charts, findings
from starflow_plugins.report.markup import Markup, table, tag

_MAPPED, _ROWS = 800, 15
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_PROTOCOLS = {
    "filtered": "a query's other known answers do not compete",
    "raw": "every candidate competes",
}


def _hits(ranks: Ranks, ks: Array) -> tuple[Array, Array]:
    return ks, np.sort(ranks.rank).searchsorted(ks, "right") / len(ranks)


def _last_result(run: Run, task: str) -> tuple[str, dict[str, Any]]:
    return list(run.metrics["tasks"][task].items())[-1]


def _task(run: Run, name: str, evaluation: Evaluation) -> list[Markup]:
    label, result = _last_result(run, name)
    protocol = _PROTOCOLS[result["protocol"].split(",")[0]]
    parts = [
        tag("h2", f"{name}: {label}"),
        tag(
            "p",
            f"{result['queries']:,} answers were ranked among {result['candidates']:,} candidates, "
            f"and {result['skipped']:,} skipped for a name that training lacks. Ranks are "
            f"{result['protocol']}: {protocol}. A tie counts as its middle.",
        ),
    ]
    if not len(evaluation.queries[0].rows):
        return parts
    chance = findings.chance(evaluation.ranks)
    drawn = {"model": evaluation.ranks, **evaluation.baselines, "chance": chance}
    metrics = {m: run.registry.evaluator(m) for m in list(result)[: list(result).index("queries")]}
    rows = [
        {"": ranker}
        | {
            metric: float(evaluator.measure(evaluation.model, ranks))
            for metric, evaluator in metrics.items()
            if ranks is not chance or not evaluator.by_query
        }
        for ranker, ranks in drawn.items()
    ]
    ks = np.unique(np.geomspace(1, max(result["candidates"], 2), 60).round())
    curve = charts.lines(
        "Hits at k", {ranker: _hits(ranks, ks) for ranker, ranks in drawn.items()}, log=True
    )
    weakest = findings.weakest(evaluation)
    return [
        *parts,
        table(rows),
        tag("div", curve, [table(weakest, "The weakest")] if weakest else [], class_="pair"),
        table(findings.examples(evaluation), "Examples"),
    ]


def _other_results(run: Run) -> list[Markup]:
    parts = []
    for name, results in run.metrics["tasks"].items():
        shown = _last_result(run, name)[0] if name in run.evaluations else None
        rows = [
            {"": label} | {k: v for k, v in result.items() if not isinstance(v, dict)}
            for label, result in results.items()
            if label != shown
        ]
        parts += [table(rows, name)] if rows else []
    for name, found in run.tables.items():
        caption = f"{name}: {min(len(found), _ROWS)} of {len(found):,} rows"
        parts.append(table(found[:_ROWS].to_pylist(), caption))
    return [tag("h2", "Results"), *parts] if parts else []


def _training(history: list[dict[str, float]]) -> list[Markup]:
    curves = []
    for key, title in (("loss", "Loss by epoch"), ("valid_mrr", "Validation MRR by epoch")):
        if points := [(entry["epoch"], entry[key]) for entry in history if key in entry]:
            x, y = np.array(points[:: len(points) // 300 + 1]).T
            curves.append(charts.lines(title, {"": (x, y)}))
    return [tag("h2", "Training"), tag("div", curves, class_="pair")] if curves else []


def _map(run: Run) -> list[Markup]:
    if not run.has_model:
        return []
    model = run.model
    span = model.vocabulary.spans[model.namespace]
    rows = sample(len(span), _MAPPED) + span.start
    about = f"{len(rows):,} of the {len(span):,} names of the namespace “{model.namespace}”"
    return [
        tag("h2", "Map"),
        tag("p", f"{about}, along their two main directions. Point at one to see its name."),
        charts.vector_map(
            list(map(model.readable, rows.tolist())), blockwise.take(model.table.vectors, rows)
        ),
    ]


def _reading(read: dict[str, Any]) -> list[Markup]:
    rows = []
    for name, account in read.items():
        rows += [
            {"step": name, "rows": count, "became": part} for part, count in account["used"].items()
        ]
        rows += [
            {
                "step": name,
                "rows": skipped["count"],
                "became": f"skipped: {why}",
                "first": skipped["first"],
            }
            for why, skipped in account["skipped"].items()
        ]
    return [tag("h2", "What was read"), table(rows)] if rows else []


class Report(Step):
    """Writes a page about the run. Every run with a folder ends with it, unless it is listed."""

    name = "report"
    closes = True

    path: Output = "report.html"
    """The page."""

    def run(self, run: Run) -> None:
        name, seconds = run.name, run.metrics["seconds"]
        times = ", ".join(f"{step} {spent:.1f} s" for step, spent in seconds.items())
        body = [
            tag("h1", name),
            tag("p", f"starflow {__version__} on {run.threads} threads: {times}"),
        ]
        for task, evaluation in run.evaluations.items():
            body += _task(run, task, evaluation)
        body += _other_results(run) + _training(run.metrics.get("training", {}).get("history", []))
        body += _map(run) + _reading(run.metrics.get("read", {}))
        body.append(tag("ul", [tag("li", note) for note in run.notes[:100]]))
        body += [tag("h2", "Settings"), tag("pre", run.as_yaml())]
        head = (
            '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        )
        style = Markup(files(__package__).joinpath("style.css").read_text(encoding="utf-8"))
        page = tag(
            "html",
            tag("head", Markup(head), tag("title", name), tag("style", style)),
            tag("body", body),
            lang="en",
        )
        with run.output(self.path) as path:
            path.write_text(f"<!doctype html>{page}\n", encoding="utf-8")
