"""The `rerank` step."""

from collections.abc import Sequence

import numpy as np

from starflow import Run, StarflowError, Step, Triples
from starflow.api import (
    UNTRACEABLE,
    FactRows,
    LinkPredictor,
    Links,
    path_obstacle,
    require_held_out,
)
from starflow_plugins.links.fitting import Fitter
from starflow_plugins.links.stage import SecondStage

_FEWEST = 20  # validation facts


class Rerank(Step):
    """Fits a second stage to the validation facts. It reranks each query's best candidates by the
    paths and neighbours that join them to it, and gives every predicted link a probability."""

    name = "rerank"
    needs = ("data", "model")
    reranks = ("triples", "graph")

    direct_links: bool = True
    """Whether another relation between a fact's own two ends counts as evidence."""
    task: str | None = None
    """By default the first task on links."""

    def check(self, before: Sequence[Step], registry: object) -> None:
        require_held_out(before, "rerank")
        for step in reversed(before):
            if step.gives == "model":
                break
            if step.name == "calibrate":
                raise StarflowError("it changes the scores that `calibrate` fits; rerank before it")

    def _held_out(self, run: Run, predictor: LinkPredictor) -> Links:
        """The validation facts that the model has the names of, and has not learned."""
        data, model = run.data.get(predictor.name), predictor.model
        if not isinstance(data, Triples) or "valid" not in data.splits:
            return Links.stacked([])
        facts = FactRows(model.vocabulary, data).seen(data.splits["valid"])
        facts = facts.take(np.isin(facts.relation, predictor.graph.relation_rows))
        return facts.take(~model.known.holds(facts, learned=True))

    def _keep_earlier(self, run: Run, predictor: LinkPredictor) -> bool:
        """The stage that the model has, or that of the model which training started from."""
        earlier = run.fit.start.model if run.fit and run.fit.start else None
        if predictor.is_reranked or earlier is None or predictor.name not in earlier.specs:
            return predictor.is_reranked
        if stage := SecondStage.of(earlier.tasks[predictor.name]):
            stage.moved_to(predictor, stage.settings.refitted).keep()
        return stage is not None

    def run(self, run: Run) -> None:
        model = run.model
        if self.task is None and not any(spec.kind == "links" for spec in model.specs.values()):
            return run.note(f"{self.key}: left out, as the model has no task on links")
        predictor = model.tasks.links(self.task)
        why = path_obstacle(model, predictor.spec) or (
            None if predictor.spec.traceable else UNTRACEABLE
        )
        if why:
            return run.note(f"{self.key}: left out, as {why}")
        facts = self._held_out(run, predictor)
        if len(facts.left) < _FEWEST:
            done = "kept the earlier one" if self._keep_earlier(run, predictor) else "left out"
            return run.note(
                f"{self.key}: {done}, as it needs {_FEWEST} validation facts to learn from, and "
                f"has {len(facts.left)}"
            )
        random = np.random.default_rng([run.seed, 5])
        fitter = Fitter(predictor, facts, self.direct_links, random)
        run.progress(self.key, 0.5, "")
        before, after, helps = fitter.fit_ranker()
        run.progress(self.key, 0.8, "")
        fitter.fit_prior(predictor.verdicts.marked("rejected")).keep()
        model.add_learned(predictor.fingerprints(facts))
        predictor.spec.calibration = None
        predictor.forget_rescorer()
        run.metrics[self.key] = {
            "rules": len(predictor.graph.rules.relations),
            "validation_facts": len(facts.left),
            "cross_validated_mrr": after,
            "vectors_mrr": before,
        }
        if not helps:
            run.note(
                f"{self.key}: paths did not help on facts that it had not fitted (MRR {after:.3f} "
                f"against {before:.3f}), so the vectors' order stands"
            )
