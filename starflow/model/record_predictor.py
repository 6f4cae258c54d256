"""A trained task on Records: text in, labels or documents out."""

from functools import cached_property

import numpy as np

from starflow.arrays.blockwise import Array
from starflow.arrays.ragged import Ragged
from starflow.core import Words
from starflow.data.bags import Bags
from starflow.data.names import Names, find
from starflow.errors import StarflowError
from starflow.model.answers import Answers
from starflow.model.candidates import Candidates
from starflow.model.document_index import DocumentIndex
from starflow.model.lexical import Postings, terms_of
from starflow.model.predictor import Predictor
from starflow.model.search import Collection
from starflow.model.specs import RecordSpec

_TEXTS = 1024  # at a time, so that their words stay in the cache


class RecordPredictor(Predictor[RecordSpec]):
    """A task on text or other records. It works on rows of the table, not on names."""

    def candidates(self) -> Candidates:
        return self.candidates_in(self.spec.answer_namespace)

    def rows(self, bags: Bags | Words) -> Ragged:
        """Tokenised text as rows. Unknown words are ignored."""
        words, tokenizer = bags.to_words() if isinstance(bags, Bags) else bags, self.spec.tokenizer
        rows = self.model.vocabulary.text(self.spec.namespaces[0], words, tokenizer)
        if tokenizer.tokens == "vector" and words.size and not len(rows.items):
            raise StarflowError(f"the model learned from no vectors of {words.names.count} numbers")
        return rows

    def read(self, texts: list[str]) -> Ragged:
        words = self.spec.tokenizer.tokenize
        if len(texts) <= _TEXTS:
            return self.rows(words(texts))
        batches = (texts[first : first + _TEXTS] for first in range(0, len(texts), _TEXTS))
        return Ragged.stacked([self.rows(words(batch)) for batch in batches])

    def at(self, factor: float) -> "RecordPredictor":
        """The same task, with its temperature multiplied by `factor`."""
        scoring = self.spec.scoring
        scoring = scoring.model_copy(update={"temperature": scoring.temperature * factor})
        return RecordPredictor(
            self.model, self.name, self.spec.model_copy(update={"scoring": scoring})
        )

    @cached_property
    def calibrated(self) -> "RecordPredictor":
        return self.at(self.model.notes.get("temperature", {}).get(self.name, 1))

    def probabilities(self, scores: Array, log_sums: Array) -> Array:
        """By the softmax. A text with several labels has as many draws from it."""
        shares = np.exp(np.minimum(scores - log_sums[:, None], 0))
        draws = self.model.notes.get("labels_a_text", {}).get(self.name, 1)
        return shares if draws == 1 else 1 - (1 - shares) ** draws

    @property
    def lexical(self) -> float:
        """The share of BM25 in a document's score."""
        return self.model.notes.get("lexical", {}).get(self.name, 0.0)

    def search_vectors(self, sides: Ragged) -> Array:
        """Beside BM25, a similarity is not divided by the temperature."""
        scoring = self.spec.scoring
        scoring = scoring.model_copy(update={"temperature": 1}) if self.lexical else scoring
        return self.model.table.embed(sides, scoring, self.model.threads)

    def indexed(self, texts: Names) -> DocumentIndex:
        bags = self.spec.tokenizer(texts)
        collection = Collection(Postings.of(terms_of(bags)), self.vectors(self.rows(bags)))
        return DocumentIndex(texts, collection)

    @cached_property
    def index(self) -> DocumentIndex | None:
        """The documents that the model keeps."""
        return DocumentIndex.stored(self.model.arrays, self.name, self.model.table.stride)

    def keep(self, texts: Names) -> None:
        """Adds the documents that the index lacks."""
        if self.index is not None:
            texts = texts.filter(find(texts, self.index.texts) < 0)
        more = self.indexed(texts.unique())
        self.index = more if self.index is None else self.index.followed_by(more)
        self.model.arrays = self.model.arrays | self.index.arrays(self.name)

    def search(
        self, texts: list[str], index: DocumentIndex, k: int, among: Array | None
    ) -> Answers:
        words = self.spec.tokenizer.tokenize(texts)
        vectors = self.search_vectors(self.rows(words))
        found = index.collection.best(
            terms_of(Bags.of_words(words)), vectors, self.lexical, k, among
        )
        return Answers(index.texts, *found)
