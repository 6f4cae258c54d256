"""StarSpace embeddings for knowledge graphs, text, ratings and networks.

These names are the public API. Each is imported on first use, so the command line starts quickly.
"""

from typing import TYPE_CHECKING

import starflow.lazy as _lazy

if TYPE_CHECKING:
    from starflow.cli.decorators import model_argument as model_argument
    from starflow.cli.decorators import prints_table as prints_table
    from starflow.data.bags import Bags as Bags
    from starflow.data.features import Features as Features
    from starflow.data.features import Labels as Labels
    from starflow.data.records import Records as Records
    from starflow.data.records import RecordSet as RecordSet
    from starflow.data.tokenizer import Tokenizer as Tokenizer
    from starflow.data.triples import Triples as Triples
    from starflow.errors import StarflowError as StarflowError
    from starflow.evaluation.ranks import Evaluator as Evaluator
    from starflow.evaluation.ranks import Ranks as Ranks
    from starflow.model.answers import Prediction as Prediction
    from starflow.model.model import Model as Model
    from starflow.model.reasons import Explanation as Explanation
    from starflow.model.reasons import Reason as Reason
    from starflow.workflow.adapter import Adapter as Adapter
    from starflow.workflow.adapter import SplitAdapter as SplitAdapter
    from starflow.workflow.hooks import hookimpl as hookimpl
    from starflow.workflow.loading import load as load
    from starflow.workflow.run import Run as Run
    from starflow.workflow.runner import run as run
    from starflow.workflow.runner import train as train
    from starflow.workflow.sources import Output as Output
    from starflow.workflow.sources import Source as Source
    from starflow.workflow.step import Step as Step
else:
    __all__, __getattr__ = _lazy.exports(__name__)
    __dir__ = __all__.copy

__version__ = "0.1.0"
