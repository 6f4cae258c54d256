"""A model as the original's commands see it: tokens in, and lines in its own formats out."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import starflow
from starflow import Model, StarflowError
from starflow.api import (
    TEXT,
    Array,
    Names,
    Queries,
    Ragged,
    Selection,
    TestQueries,
    as_names,
    escaped,
    machine,
    ngrams_of,
    rank_vectors,
    split_at_spaces,
    test_queries,
    to_numpy,
)
from starflow_plugins.reading import Lines, ending, read_lines
from starflow_plugins.starspace import models
from starflow_plugins.starspace.flags import Flags


def numbers(vector: Array, between: str) -> str:
    return between.join(f"{x:g}" for x in vector.tolist())


class Session:
    def __init__(self, flags: Flags, weights: bool = False) -> None:
        """With `weights`, a token may have one, whatever the model was trained with."""
        path = Path(flags.model)
        loaded = path.is_file() and ending(path) == ".tsv" and models.load(path, flags)
        model = loaded or starflow.load(path)
        task = model.tasks.records(None)
        if isinstance(saved := model.notes.get("starspace"), dict):
            flags = flags.over(saved)
            model = Model(model.vocabulary, model.table, {"text": models.spec_of(flags)})
            task = model.tasks.records(None)
        if weights:
            task.spec.tokenizer.weights = True
        model.threads = min(flags.thread, machine.cores())
        self.flags, self.model, self.task, self.scoring = flags, model, task, task.spec.scoring
        vocabulary = model.vocabulary
        self._tokens = pa.concat_arrays(  # n-grams have no spelling
            [pa.nulls(len(n), TEXT) if s[0] == "~" else n for s, n in vocabulary.names.items()]
        )

    def rows(self, texts: Names) -> Ragged:
        """Words and their n-grams, then any labels."""
        chunks, spec = split_at_spaces(texts), self.task.spec
        marked = to_numpy(pc.starts_with(chunks.names, self.flags.label))
        labels = self.model.vocabulary.bags("label", spec.tokenizer.weigh(chunks.keep(marked))[0])
        return self.task.rows(spec.tokenizer.refine(chunks.keep(~marked))).join(labels)

    def spelt(self, bags: Ragged) -> list[str]:
        bags = bags.keep(to_numpy(self._tokens.is_valid())[bags.items])
        lists = pa.LargeListArray.from_arrays(bags.offsets, self._tokens.take(bags.items))
        return ["".join(f"{escaped(token)} " for token in tokens) for tokens in lists.to_pylist()]

    def pool(self) -> Ragged | None:
        """The base documents, or None for the labels."""
        if self.flags.basedoc:
            bags = self.rows(Lines.whole(read_lines(Path(self.flags.basedoc))).texts)
            if not bags.sizes.any():
                raise StarflowError(f"{self.flags.basedoc} has no token that the model knows")
            return bags.take(np.flatnonzero(bags.sizes))
        if self.task.spec.documents:
            raise StarflowError("a labelDoc model has no labels to rank; give the base documents")
        return None

    def embed(self, bags: Ragged, right: bool = False) -> Array:
        return self.model.table.embed(bags, self.scoring, self.model.threads, right=right)

    def best(self, text: str, vectors: Array, k: int) -> list[tuple[int, float]]:
        """No answer for a text without a known token."""
        if not len((side := self.rows(as_names([text]))).items):
            return []
        found = rank_vectors(self.embed(side), vectors, self.model.threads, k=k)
        return list(zip(found.top[0].tolist(), found.top_scores[0].tolist(), strict=True))

    def phrase_vector(self, phrase: str) -> Array:
        """A known token's own vector, or else that of the phrase's bucket."""
        tokenizer, vocabulary = self.task.spec.tokenizer, self.model.vocabulary
        words = tokenizer(as_names([phrase]))
        if not 0 < (size := len(words.lists.items)) <= tokenizer.ngrams:
            raise StarflowError(
                f"{phrase!r} is no n-gram of this model, whose longest has {tokenizer.ngrams} words"
            )
        rows = self.rows(as_names([phrase])).items
        if size > 1 and (grams := ngrams_of("word", words, tokenizer)):
            rows = vocabulary.find(grams[0], pa.array(grams[1].items[-1:], pa.int64()))
        return self.model.table.vectors[rows[rows >= 0], : self.model.dim].sum(axis=0)

    def asked(self) -> TestQueries:
        flags = self.flags
        if self.task.spec.pairing == "window":
            raise StarflowError("`test` has no meaning in trainMode 5")
        options = flags.text() | {"path": flags.files(flags.testFile)}
        data: Any = starflow.run({"steps": [{"text": options}]}).data["text"]
        return test_queries(data, self.task, Selection("train", pool=self.pool()))[0][0]

    @property
    def _excludes_query(self) -> bool:
        return self.flags.excludeLHS and self.task.spec.pairing != "input-label"

    def metrics(self, asked: TestQueries) -> tuple[str, int]:
        """The line, and how many examples could not be ranked. An example with several labels
        counts once, as the mean over them."""
        ranks = asked.ranks(self.task)
        found = ranks.take(asked.rows)
        if not len(found):
            raise StarflowError(
                f"no example of {self.flags.testFile} has tokens and labels that the model knows"
            )
        rank = found.filtered if self._excludes_query else found.raw
        shares = 1 / np.bincount(found.query)[found.query]
        hits = " ".join(
            f"hit@{k}: {np.average(rank <= k, weights=shares):g}" for k in (1, 10, 20, 50)
        )
        count = len(asked.answers)
        line = f"{hits} mean ranks : {np.average(rank, weights=shares):g} Total examples : {count}"
        return f"Evaluation Metrics : \n{line}", len(np.unique(ranks.query)) - count

    def predictions(self, asked: TestQueries) -> Iterator[str]:
        """The prediction file, an example at a time."""
        among, answers, sides = asked.candidates, asked.answers, asked.queries.sides
        bags, k = among if isinstance(among, Ragged) else Ragged.singles(among.rows), self.flags.K
        queries = Queries(sides, known=asked.queries.known if self._excludes_query else None)
        found = self.task.rank(queries, bags, answers, k, spare=asked.spare)
        texts, scores = self.spelt(bags), found.standings["score"].tolist()
        for i, left in enumerate(self.spelt(sides)):
            span = slice(*answers.offsets[i : i + 2])
            right = dict(zip(answers.items[span].tolist(), scores[span], strict=True))
            listed = (
                dict(zip(found.top[i].tolist(), found.top_scores[i].tolist(), strict=True)) | right
            )
            best = sorted((at for at in listed if at >= 0), key=lambda at: -listed[at])[:k]
            lines = "".join(
                f"({'++' if at in right else '--'}) [{listed[at]:g}]\t{texts[at]}\n" for at in best
            )
            true = "".join(texts[at] for at in right)
            yield f"Example {i}:\nLHS:\n{left}\nRHS: \n{true}\nPredictions: \n{lines}\n"
