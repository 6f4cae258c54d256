"""The built-in adapters, evaluators and steps. They use the same hooks as anyone's plugin.

Each hook imports its modules itself, so that `starflow --help` loads no heavy library.
"""

from typing import Any

from starflow import hookimpl


@hookimpl
def starflow_adapters() -> list[Any]:
    from starflow_plugins.adapters import features, graph, ratings, text, triples

    return [
        triples.TriplesAdapter,
        text.TextAdapter,
        ratings.RatingsAdapter,
        graph.GraphAdapter,
        features.FeaturesAdapter,
    ]


@hookimpl
def starflow_evaluators() -> list[Any]:
    from starflow_plugins import evaluators

    return evaluators.ALL


@hookimpl
def starflow_steps() -> list[Any]:
    from starflow_plugins.links.calibrate import Calibrate
    from starflow_plugins.links.discover import Discover
    from starflow_plugins.links.rerank import Rerank
    from starflow_plugins.links.score import Score
    from starflow_plugins.rdf.writing import Write
    from starflow_plugins.report.page import Report
    from starflow_plugins.steps import audit, correlate, export, predict, tune

    return [
        tune.Tune,
        audit.Audit,
        Rerank,
        Calibrate,
        correlate.Correlate,
        predict.Predict,
        Score,
        Discover,
        Write,
        export.Export,
        Report,
    ]


@hookimpl
def starflow_rescorers() -> list[Any]:
    from starflow_plugins.links.stage import SecondStage

    return [SecondStage.of]


@hookimpl
def starflow_loaders() -> list[Any]:
    from starflow_plugins.reading import vectors
    from starflow_plugins.starspace import models

    return [models.load, vectors.load]
