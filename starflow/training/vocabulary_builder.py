"""Which names get a row: those of the training splits, and those that features describe."""

from collections import defaultdict
from collections.abc import Mapping
from functools import singledispatchmethod
from typing import Any

import numpy as np
import pyarrow as pa

from starflow.arrays.ragged import Ragged
from starflow.data.bags import Bags
from starflow.data.dataset import Data, Dataset, datasets, only
from starflow.data.features import Features, Labels
from starflow.data.names import Names, encode, find
from starflow.data.records import Records
from starflow.data.tokenizer import Tokenizer
from starflow.data.triples import Triples
from starflow.errors import StarflowError
from starflow.model.vocabulary import REVERSE, Vocabulary, ngrams_of

Grams = tuple[str, Ragged] | None


class VocabularyBuilder:
    """Gathers the vocabulary, keeping the n-grams that it hashed for the encoder to use."""

    def __init__(self, data: Mapping[str, Data], earlier: Vocabulary | None) -> None:
        self._found: dict[str, list[Names]] = defaultdict(list)
        self.grams: dict[int, Grams] = {}
        if earlier is not None:
            for namespace, names in earlier.names.items():
                if namespace != REVERSE:
                    self._found[namespace].append(names)
        for name, each in datasets(data).items():
            self._add(each, name)
        self.trained = {namespace: len(self._names(namespace)) for namespace in self._found}
        for name, features in only(Features, data).items():
            self._add_features(name, features)
        names = {namespace: self._names(namespace) for namespace in self._found}
        if "relation" in names:
            names[REVERSE] = names["relation"]
        prefixes = dict(earlier.prefixes) if earlier else {}
        for labels in only(Labels, data).values():
            prefixes |= labels.prefixes
        self.vocabulary = Vocabulary(names, prefixes)

    def _names(self, namespace: str) -> Names:
        found = self._found[namespace]
        if len(found) > 1 and namespace.startswith("~"):
            found[:] = [pa.concat_arrays(found).unique().sort()]
        elif len(found) > 1:
            found[:] = [encode(found)[0]]
        return found[0]

    @singledispatchmethod
    def _add(self, data: Dataset[Any], name: str) -> None:
        """Adds the names of the training split."""
        raise NotImplementedError

    @_add.register
    def _add_triples(self, data: Triples, name: str) -> None:
        train = data.splits["train"].positive
        if not len(train):
            raise StarflowError(f"{name}: there is no fact to train on")
        used = {space: np.zeros(len(names), bool) for space, names in data.names.items()}
        for block in train.blocks():
            used[data.namespaces[0]][block.head] = used[data.namespaces[1]][block.tail] = True
            if block.relation is not None:
                used["relation"][block.relation] = True
        for namespace, names in data.names.items():
            self._found[namespace].append(
                names if used[namespace].all() else names.filter(used[namespace])
            )

    def _add_bags(
        self, namespace: str, parts: list[Bags], least: int, tokenizer: Tokenizer | None
    ) -> int:
        """Adds the names, and n-grams, that come `least` times or more. Gives the names' number."""
        names, codes = encode([part.names for part in parts])
        counts = np.bincount(np.concatenate(codes), np.concatenate([p.counts() for p in parts]))
        self._found[namespace].append(names.filter(counts >= least))
        if tokenizer is not None and tokenizer.has_ngrams:
            filled = np.zeros(tokenizer.buckets, np.int32)
            for part in parts:
                grams = self.grams[id(part)] = ngrams_of(namespace, part, tokenizer)
                assert grams is not None
                np.add.at(filled, grams[1].items, np.int32(1))
            assert grams is not None
            self._found[grams[0]].append(pa.array(np.flatnonzero(filled >= least)))
        return int((counts >= least).sum())

    @_add.register
    def _add_records(self, data: Records, name: str) -> None:
        train, (words, labels) = data.splits["train"], data.namespaces
        if not len(train):
            raise StarflowError(f"{name}: there is no record to train on")
        texts = [train.inputs] if train.inputs is not None else []
        texts += [train.members] if data.documents else []
        used = any(len(text.lists.items) for text in texts)
        if used and not self._add_bags(words, texts, data.min_count, data.tokenizer):
            raise StarflowError(f"{name}: no word comes {data.min_count} times; lower min_count")
        if not data.documents:
            option = "min_count" if labels == words else "min_label_count"
            least = getattr(data, option)
            count = self._add_bags(labels, [train.members], least, None)
            if count < 2:
                cause = f" with {option} {least}" if least > 1 else ""
                raise StarflowError(
                    f"{name}: training has {'only one' if count else 'no'} distinct "
                    f"{labels}{cause}, so there is nothing to tell apart"
                )

    def _add_features(self, name: str, data: Features) -> None:
        namespace, words = data.namespaces
        if not self.trained.get(namespace):
            raise StarflowError(
                f"{name}: no task has names in the namespace {namespace!r}; "
                f"set `namespace` to one of {', '.join(n for n in self.trained if n[0] != '~')}"
            )
        if words == namespace:
            raise StarflowError(f"{name}: features need a namespace other than {namespace!r}")
        trained = find(data.names, self._names(namespace)[: self.trained[namespace]]) >= 0
        if not trained.any():
            raise StarflowError(f"{name}: none of its names is among the training data's")
        # Only what describes a trained name is ever learned.
        self._add_bags(words, [data.bags.take(np.flatnonzero(trained))], data.min_count, None)
        if data.add_names:
            learned = find(data.bags.names, self._names(words)) >= 0
            placed = data.bags.keep(learned).lists.sizes > 0
            self._found[namespace].append(data.names.filter(placed))
