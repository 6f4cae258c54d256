"""A trained task on Records: text in, labels or documents out."""

from starflow.arrays.ragged import Ragged
from starflow.data.bags import Bags
from starflow.data.names import Names
from starflow.model.candidates import Candidates
from starflow.model.predictor import Predictor
from starflow.model.specs import RecordSpec


class RecordPredictor(Predictor[RecordSpec]):
    """A task on text or other records. It works on rows of the table, not on names."""

    def candidates(self) -> Candidates:
        return self.candidates_in(self.spec.answer_namespace)

    def rows(self, bags: Bags) -> Ragged:
        """Tokenised text as rows. Unknown words are ignored."""
        return self.model.vocabulary.text(self.spec.namespaces[0], bags, self.spec.tokenizer)

    def read(self, texts: Names) -> Ragged:
        return self.rows(self.spec.tokenizer(texts))
