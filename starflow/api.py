"""What plugins may use beside `starflow` itself. docs/api.md describes each name."""

# ruff: noqa: F401
from typing import TYPE_CHECKING

import starflow.lazy as _lazy

if TYPE_CHECKING:
    from starflow import machine
    from starflow.arrays import blockwise
    from starflow.arrays.blockwise import Array
    from starflow.arrays.keys import combine, groups, run_starts, sample
    from starflow.arrays.ragged import Ragged, offsets_of, spans
    from starflow.arrays.tensor_file import replacing, require_replaceable
    from starflow.core import (
        OPERATORS,
        Asked,
        EmbeddingTable,
        FeatureLists,
        Gatherer,
        Networks,
        Pairing,
        Schedule,
        Scoring,
        rank_vectors,
        zeros,
    )
    from starflow.data.dataset import SPLITS, Data, datasets, only
    from starflow.data.facts import ROLES, Facts
    from starflow.data.names import (
        TEXT,
        Names,
        as_names,
        as_text,
        buffers,
        composed,
        encode,
        find,
        hashes,
        rewrite,
        to_numpy,
        whole,
    )
    from starflow.data.printing import show, show_table
    from starflow.data.relation_overlap import relation_overlap
    from starflow.data.schema import schema_statements
    from starflow.data.tokenizer import NUMBER, split_at_spaces
    from starflow.data.triples import Walks
    from starflow.data.writing import FORMATS, concatenated, format_of, printable, write_table
    from starflow.display import cell, escaped
    from starflow.errors import UnknownNameError, did_you_mean, unknown
    from starflow.evaluation.evaluate import Evaluation, RankingProtocol, evaluate
    from starflow.evaluation.intervals import interval, unpacked
    from starflow.evaluation.test_queries import Selection, TestQueries, test_queries
    from starflow.model.candidates import Candidates
    from starflow.model.embeddings import UNTRACEABLE
    from starflow.model.known import NO_RELATION, KnownFacts, Links, query_keys
    from starflow.model.link_predictor import LinkPredictor
    from starflow.model.model_file import model_files
    from starflow.model.probabilities import Probabilities
    from starflow.model.queries import Queries, group_answers
    from starflow.model.reasons import Reasons
    from starflow.model.requests import QUERY_COLUMNS
    from starflow.model.rescoring import Rescorer, Shortlists
    from starflow.model.routing import measure
    from starflow.model.specs import Calibration, FactRows, RecordSpec, Side
    from starflow.model.task_graph import path_obstacle
    from starflow.model.verdicts import Verdicts
    from starflow.model.vocabulary import Vocabulary, ngram_namespace, ngrams_of
    from starflow.options import Count, NonNegative, Options, Positive, Share, Words
    from starflow.training.fit import fit
    from starflow.training.in_memory import InMemoryTraining
    from starflow.training.settings import TrainOptions, TrainSettings
    from starflow.training.training_set import TrainingSet
    from starflow.training.validation import Validation
    from starflow.workflow.adapter import Reading
    from starflow.workflow.folder import is_one_of
    from starflow.workflow.plugins import find_plugins
    from starflow.workflow.runner import execute
    from starflow.workflow.sources import Origin
    from starflow.workflow.step import require_held_out
    from starflow.workflow.steps.train import Train
    from starflow.workflow.workflow import Workflow, typed
else:
    __all__, __getattr__ = _lazy.exports(__name__)
    __dir__ = __all__.copy
