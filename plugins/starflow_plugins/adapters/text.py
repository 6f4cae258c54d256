"""The `text` adapter: labelled text, documents, and running text for word vectors."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from starflow import Bags, Records, RecordSet, Source, SplitAdapter, StarflowError, Tokenizer
from starflow.api import (
    NUMBER,
    Array,
    Count,
    Names,
    NonNegative,
    Pairing,
    Ragged,
    Share,
    as_names,
    composed,
    rewrite,
    split_at_spaces,
    to_numpy,
)
from starflow_plugins.adapters.arrays import are_vectors, as_table, words_or_vectors
from starflow_plugins.adapters.attributes import listed
from starflow_plugins.adapters.text_tables import (
    SCHEMA,
    TABLE_FORMATS,
    UNLABELLED,
    are_documents,
    list_separator,
)
from starflow_plugins.reading import (
    LIST_SEPARATOR,
    File,
    Lines,
    Table,
    TableOptions,
    detect_format,
    opened,
    read_lines,
    read_tables,
    unbracketed,
    unpacked,
)
from starflow_plugins.reading.schema import SAMPLE
from starflow_plugins.reading.times import Clock, TimeOptions

_WEIGHT = "__weight__:"
_SHORT = 32  # tokens; a longer text has words enough to lose some


class TextAdapter(Tokenizer, TimeOptions, TableOptions, SplitAdapter):
    """Text to classify, search or learn word vectors from: tables, fastText files, plain text."""

    name = "text"

    pairing: Pairing = "input-label"
    """What is learned from what. `input-label`: a text's labels, or the document that answers it.
    `one-rest`: a sentence's article. `one-one`: related sentences. `window`: word vectors."""
    format: Literal["fasttext", "labeldoc", "table", "plain"] | None = None
    """How a file is laid out. `fasttext` marks labels, as in `__label__food cold soup`; `labeldoc`
    has tabs between a line's texts. By default, as the file's ending and first lines show."""
    ngrams: Annotated[int, Field(ge=1, le=8)] = 1
    """Adds word n-grams up to this length as features. By default 2 for labelled text, else 1."""
    char_ngrams: Annotated[int, Field(ge=0, le=8)] = 0
    """Adds each word's character n-grams of this length, so that misspelt and unseen words count.
    By default 3 for labelled texts of up to 32 tokens on average, else 0 for none."""
    min_count: Count = 1
    """Words and n-grams that occur fewer times get no vector. By default 5 for word vectors."""
    min_label_count: Count = 1
    """Labels that occur fewer times are left out."""
    label_prefix: Annotated[str, Field(min_length=1)] = "__label__"
    """What marks a label in the fastText format."""
    keep_prefix: bool = False
    """Whether the label `__label__food` keeps that name, or is called `food`."""
    label_separator: Annotated[str, Field(min_length=1)] = "|"
    """What stands between several labels in one cell, as in `food|service`. Unless this is set, so
    does a comma or a semicolon between values that are also labels by themselves."""
    answers: Literal["labels", "documents"] | None = None
    """What a table's label column holds. A label has a vector of its own, and a document is the
    bag of its words. By default, documents if the cells are sentences that seldom repeat."""
    window: Count | tuple[Count, Annotated[int, Field(ge=0, le=2**30)]] = 5
    """For word vectors, how many words on each side predict a word; or `[before, after]`."""
    subsample: Share = 1e-4
    """Thins out frequent words in windows, as word2vec's `sample` does. 0 keeps them all."""
    words: NonNegative = 0.0
    """Also learns word vectors from the same text, as a second task with this weight."""
    documents: Source | None = None
    """For evaluating search, a file of the documents to rank, one a line. By default, the answers
    of the held-out rows."""
    word_namespace: str = "word"
    """The set of names that words join. Steps that give the same one share word vectors."""
    label_namespace: str = "label"
    """The set of names that labels join. With `entity`, texts are labelled with a graph's nodes."""

    @property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer.part_of(self)

    def read(self) -> Records:
        splits = {}
        for split, sources in unpacked(self.sources).items():
            parts = [
                part
                for source in opened(as_table(each, "text", "label") for each in sources)
                for part in self._records(source)
                if len(part)
            ]
            if len({(part.groups is None, part.inputs is None) for part in parts}) > 1:
                raise StarflowError(f"{self.key}: {self.describe(split)} are not in one format")
            if not parts:
                causes = ", ".join(
                    f"{s['count']:,} {why}" for why, s in self.reading.skipped.items()
                )
                raise StarflowError(
                    f"{self.key}: nothing usable in {self.describe(split)} ({causes or 'empty'})"
                )
            splits[split] = RecordSet.stacked(parts)
        if len({each.groups is None for each in splits.values()}) > 1:
            raise StarflowError(f"{self.key}: the splits are not in one format; set `format`")
        self._choose_defaults(splits["train"])
        running = self.pairing == "window"
        answers = self.word_namespace if running else self.label_namespace
        return Records(
            **splits,
            pairing=self.pairing,
            namespaces=(self.word_namespace, answers),
            tokenizer=self._tokenizer,
            min_count=self.min_count,
            min_label_count=self.min_label_count,
            window=(self.window,) * 2 if isinstance(self.window, int) else self.window,
            subsample=self.subsample,
            words=0 if running else self.words,
            pool=self._pool(),
        )

    def _choose_defaults(self, train: RecordSet) -> None:
        unset = type(self).model_fields.keys() - self.model_fields_set
        if self.pairing == "window" and "min_count" in unset:
            self.min_count = 5
        if self.pairing == "input-label" and train.groups is None and self.gives_words:
            if "ngrams" in unset:
                self.ngrams = 2
            if "char_ngrams" in unset and self.tokens == "unicode" and train.inputs is not None:
                self.char_ngrams = 3 if train.inputs.lists.sizes.mean() <= _SHORT else 0

    def _pool(self) -> Bags | None:
        if not self.documents:
            return None
        texts = [Lines.whole(read_lines(source, self.encoding)).texts for source in self.documents]
        bags = self._bags(pa.concat_arrays(texts))
        return bags.take(np.flatnonzero(bags.lists.sizes))

    def _records(self, source: Any) -> list[RecordSet]:
        if isinstance(source, Iterable) and not isinstance(source, File | dict | tuple):
            source = source if hasattr(source, "columns") else list(source)
        if (form := self._format(source)) == "table":
            schema = SCHEMA if self.pairing == "input-label" else UNLABELLED
            tables = Table.joined(read_tables([source], schema, self, self.reading))
            return [
                self._usable(self._with_source(self._from_table(table), table), table.lines)
                for table in map(words_or_vectors, tables)
            ]
        lines = Lines.whole(read_lines(source, self.encoding)).filled(self.reading)
        if self.format is None:
            self.reading.note(f"{lines.source} is read as {form}")
        if form == "fasttext" or self.pairing == "window":
            return [self._from_tokens(lines)]
        return [self._usable(self._from_parts(lines.texts, form == "labeldoc"), lines)]

    def _format(self, source: Any) -> str:
        if isinstance(source, File):
            ending = detect_format(source)
            if self.format or ending in (".json", ".parquet", ".xlsx"):
                return self.format or "table"
            first = source.first_lines(self.encoding)[:SAMPLE]
            return self._format_of(first, named_as_table=ending in TABLE_FORMATS, is_file=True)
        if isinstance(source, list | tuple) and source and isinstance(source[0], str):
            first = Lines.of(source[:SAMPLE]).texts.to_pylist()
            return self.format or self._format_of(first, named_as_table=False, is_file=False)
        return "table"

    def _format_of(self, texts: list[str], named_as_table: bool, is_file: bool) -> str:
        texts = [text for text in texts if text.strip()]
        marked = re.compile(rf"(^|\s){re.escape(self.label_prefix)}")
        tabbed = [text.split("\t") for text in texts if "\t" in text.strip()]
        # In a table, a cell may be marked as a label; in fastText, words follow the mark.
        leading = re.compile(rf"{re.escape(self.label_prefix)}[^\s,;]+\s")
        is_cell = named_as_table and not tabbed and not all(map(leading.match, texts))
        if any(map(marked.search, texts)) and not is_cell:
            return "fasttext"
        if self.columns or self.separator or self.header is not None:
            return "table"
        if self.pairing == "input-label":
            short = any(
                np.mean([" " in row[i].strip() for row in tabbed] or 1) < 0.2 for i in (0, -1)
            )
            parted = not tabbed and all(re.search("[,;]", text) for text in texts[:2])
            if named_as_table or (is_file and (parted or (short and 2 * len(tabbed) > len(texts)))):
                return "table"
            return "labeldoc" if 2 * len(tabbed) > len(texts) else "fasttext"
        if named_as_table and len(set(map(len, tabbed))) < 2:
            return "table"
        return "labeldoc" if tabbed and self.pairing != "window" else "plain"

    def _example_weights(self, chunks: Bags) -> tuple[Bags, Array | None]:
        """Takes out each `__weight__:2`, and gives each bag's product of them."""
        if not self.weights:
            return chunks, None
        marks = to_numpy(pc.match_substring_regex(chunks.names, f"^{_WEIGHT}{NUMBER}$"))
        if not marks.any():
            return chunks, None
        values = np.ones(len(marks), np.float32)
        values[marks] = to_numpy(
            pc.utf8_slice_codeunits(chunks.names.filter(marks), len(_WEIGHT)).cast(pa.float32())
        )
        if not (np.isfinite(values) & (values >= 0)).all():
            raise StarflowError(f"{self.key}: a {_WEIGHT} must be a finite number, 0 or more")
        weights = np.ones(len(chunks), np.float32)
        np.multiply.at(weights, chunks.lists.owners, values[chunks.lists.items])
        return chunks.keep(~marks), weights

    def _bags(self, texts: Names) -> Bags:
        if self.tokens == "vector":
            return self._tokenizer(texts)
        chunks, weights = self._example_weights(split_at_spaces(texts))
        bags = self._tokenizer.refine(chunks)
        if weights is None:
            return bags
        scaled = bags.lists.all_weights * np.repeat(weights, bags.lists.sizes)
        return replace(bags, lists=replace(bags.lists, weights=scaled))

    def _usable(self, records: RecordSet, lines: Lines) -> RecordSet:
        """Without the records that lack a side, which are counted by reason."""
        sizes = records.sizes
        texts = np.zeros(len(sizes), int) if records.inputs is None else records.inputs.lists.sizes
        member = "label" if records.groups is None else "document"
        if self.pairing == "input-label":
            faults = {f"has no {member}": sizes == 0, "has no text": texts == 0}
        else:
            part = "labels" if records.groups is None else "parts"
            part = "words" if self.pairing == "window" else part
            inputs = (texts > 0) * (self.pairing == "rest-one")
            faults = {f"has fewer than two {part}": sizes + inputs < 2}
        lost = np.zeros(len(sizes), bool)
        for reason, fault in faults.items():
            if (fault := fault & ~lost).any():
                self.reading.skip(reason, int(fault.sum()), lines.place(int(fault.argmax())))
            lost |= fault
        if member == "label" and self.pairing != "window" and len(sizes) and not sizes.any():
            raise StarflowError(
                f"{lines.source}: no line has a label. In a text file a label starts with "
                f"{self.label_prefix}; for a table set `format: table`, and for word vectors "
                "`pairing: window`"
            )
        return records.take(np.flatnonzero(~lost)) if lost.any() else records

    def _from_tokens(self, lines: Lines) -> RecordSet:
        texts = lines.texts
        if self.tokens == "unicode" and not pc.all(pc.string_is_ascii(texts)).as_py():
            texts = pc.replace_substring(texts, "\N{NO-BREAK SPACE}", " ")  # it may follow a label
        chunks, weights = self._example_weights(split_at_spaces(texts))
        marked = to_numpy(pc.starts_with(chunks.names, self.label_prefix))
        words = self._tokenizer.refine(chunks.keep(~marked))
        if self.pairing == "window":
            return self._usable(RecordSet(words, weights=weights), lines)
        places = np.where(marked, np.cumsum(marked) - 1, -1)
        labels, _ = self._tokenizer.weigh(
            Bags(chunks.lists.relabel(places), chunks.names.filter(marked))
        )
        names = labels.names
        if not self.keep_prefix:
            names = pc.utf8_slice_codeunits(names, len(self.label_prefix))
        if self.normalize not in ("none", "starspace"):
            names = rewrite(names, ~to_numpy(pc.string_is_ascii(names)), composed)
        labels = Bags(labels.lists, names).keep(to_numpy(pc.binary_length(names)) > 0)
        return self._usable(RecordSet(labels, words, weights=weights), lines)

    def _from_parts(self, texts: Names, tabbed: bool) -> RecordSet:
        """Tabs part a line's bags; in plain text, each sentence is one."""
        if not tabbed:
            texts = pc.replace_substring_regex(texts, r"([.!?]['\")]?)\s+|([。！？])", "\\1\\2\t")
        parts = pc.split_pattern(texts, "\t")
        bags = self._bags(pc.list_flatten(parts))
        groups = Ragged.of_sizes(to_numpy(pc.list_value_length(parts)), np.arange(len(bags)))
        inputs, wanted = None, bags.lists.sizes > 0
        if self.pairing == "input-label":
            inputs, wanted = bags.take(groups.offsets[:-1]), wanted & (groups.positions > 0)
        groups = Ragged.of_sizes(groups.keep(wanted).sizes, np.arange(wanted.sum()))
        return RecordSet(bags.take(np.flatnonzero(wanted)), inputs, groups)

    def _from_table(self, table: Table) -> RecordSet:
        if "tokens" not in self.model_fields_set and are_vectors(table.parts["text"]):
            self.tokens = "vector"
            self.reading.note("the texts are read as vectors")
        texts = pc.replace_substring(table.columns["text"], LIST_SEPARATOR, " ")
        if self.pairing == "window":
            return RecordSet(self._bags(texts))
        if self.pairing != "input-label":
            parted = pc.replace_substring(table.columns["text"], LIST_SEPARATOR, "\t")
            return self._from_parts(parted, parted != texts)
        answers = unbracketed(table.columns["label"])
        if self.answers is None:
            wordy = are_documents(answers[:SAMPLE].to_pylist(), self.label_separator)
            self.answers = "documents" if wordy else "labels"
        is_open = self.answers == "labels" and "label_separator" not in self.model_fields_set
        if is_open and (mark := list_separator(answers)):
            self.label_separator = mark
            self.reading.note(f"{mark!r} stands between labels; if not, set `label_separator`")
        weights = table.numbers("weight").astype("f4") if "weight" in table.parts else None
        if self.answers == "documents":
            bags = self._bags(pc.replace_substring(answers, LIST_SEPARATOR, " "))
            filled = bags.lists.sizes > 0
            members = bags.take(np.flatnonzero(filled))
            groups = Ragged.of_sizes(filled, np.arange(filled.sum()))
        else:
            members, groups = listed(answers, self.label_separator), None
        return RecordSet(members, self._bags(texts), groups, weights)

    def _with_source(self, records: RecordSet, table: Table) -> RecordSet:
        """With the rows as they were written, and their times."""
        between = {"label": self.label_separator}
        rows = {
            role: pc.replace_substring(as_names(column), LIST_SEPARATOR, between.get(role, " "))
            for role, column in table.columns.items()
        }
        clock = Clock(self.time_format, self.reading)
        times = clock.times(rows["time"]) if "time" in rows else None
        return replace(records, source=pa.table(rows), time=times)
