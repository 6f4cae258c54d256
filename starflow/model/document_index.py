"""Documents that are encoded once, to be searched many times, and their arrays in a model file."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from starflow.arrays.blockwise import Array
from starflow.arrays.ragged import Ragged
from starflow.data.names import Names, buffers, from_buffers
from starflow.errors import StarflowError
from starflow.model.lexical import Postings
from starflow.model.search import Collection

PREFIX = "documents/"
"""What the names of an index's arrays start with."""
_PARTS = ("bytes", "offsets", "terms", "starts", "places", "counts", "lengths", "vectors")


@dataclass(frozen=True)
class DocumentIndex:
    texts: Names
    collection: Collection

    def followed_by(self, more: "DocumentIndex") -> "DocumentIndex":
        texts = pa.concat_arrays([self.texts, more.texts])
        return DocumentIndex(texts, self.collection.followed_by(more.collection))

    def arrays(self, task: str) -> dict[str, Array]:
        postings, lists = self.collection.postings, self.collection.postings.lists
        arrays = [*buffers(self.texts), postings.terms, lists.offsets, lists.items]
        arrays += [lists.all_weights, postings.lengths, self.collection.vectors.ravel()]
        return {f"{PREFIX}{task}/{part}": array for part, array in zip(_PARTS, arrays, strict=True)}

    @classmethod
    def stored(cls, arrays: Mapping[str, Array], task: str, stride: int) -> "DocumentIndex | None":
        if f"{PREFIX}{task}/terms" not in arrays:
            return None
        try:
            data, offsets, terms, starts, places, counts, lengths, vectors = (
                arrays[f"{PREFIX}{task}/{part}"] for part in _PARTS
            )
            texts = from_buffers(data, offsets)
            sizes = len(starts) - 1, starts[-1], len(counts), len(lengths)
            if sizes != (len(terms), len(places), len(places), len(texts)):
                raise ValueError("its arrays differ in length")
            if (np.diff(starts, prepend=0) < 0).any() or (places.view("u4") >= len(texts)).any():
                raise ValueError("a term is in a document that it lacks")
            postings = Postings(terms, Ragged(starts, places, counts), lengths)
            return cls(texts, Collection(postings, vectors.reshape(len(texts), stride)))
        except (KeyError, IndexError, ValueError) as error:
            raise StarflowError(f"the model's index of documents is damaged: {error}") from error
