"""The binding to the C core, and the only importer of the extension."""

from starflow.core.calls import LEVELS, MOST_ROWS, NotFiniteError
from starflow.core.evidence import FEATURE_UNIT, FEATURES, Asked, Gatherer
from starflow.core.graph import Graph, PathRules, Reach
from starflow.core.network import FeatureLists, Networks, Schedule
from starflow.core.objective import Method, Objective, Pairing, Scoring
from starflow.core.operators import OPERATORS
from starflow.core.ranker import STANDING, Ranking, Runs, Sketch, rank_vectors
from starflow.core.strings import NameIndex, Strings
from starflow.core.table import EmbeddingTable, stride_of, zeros
from starflow.core.text import ALONE, JOINS, SPACE, BucketRows, Grams, Words
from starflow.core.trainer import Optimizer, RecordArrays, Trainer
