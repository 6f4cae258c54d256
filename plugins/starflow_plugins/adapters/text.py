"""The `text` adapter: labelled text, documents, and running text for word vectors."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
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
    composed,
    rewrite,
    split_at_spaces,
    to_numpy,
)
from starflow_plugins.reading import (
    LIST_SEPARATOR,
    Lines,
    Table,
    TableOptions,
    TableSchema,
    TextFile,
    ending,
    read_lines,
    read_tables,
)
from starflow_plugins.reading.layout import SAMPLE, Row
from starflow_plugins.reading.times import TIMES, Clock, TimeOptions

TABLE_ENDINGS = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
TEXTS = (
    "review reviewtext content body sentence message comment title description question query "
    "utterance tweet headline summary abstract"
)
LABELS = (
    "class category categories tag intent sentiment topic target genre polarity y type rating star "
    "answer document passage response"
)
_WEIGHT = "__weight__:"


def _guess(schema: TableSchema, rows: Sequence[Row]) -> list[str]:
    """The label is the column with the fewest words, then values; row numbers are passed over."""
    columns = list(zip(*rows, strict=True))
    wordy = [
        (np.mean([len(c.split()) for c in col]) > 2, len(set(col)), sum(map(len, col)))
        for col in columns
    ]
    counters = [len(set(col)) == len(col) > 2 and all(map(str.isdecimal, col)) for col in columns]
    roles = ["_" if counter and len(columns) > 2 else "text" for counter in counters]
    if "label" not in schema.required and any(many for many, _, _ in wordy):
        return ["text" if many else "_" for many, _, _ in wordy]
    if "label" in schema.required and len(columns) > 1:
        prose = all(many for many, _, _ in wordy)  # then the last is the document to find
        roles[-1 if prose else min(range(len(columns)), key=wordy.__getitem__)] = "label"
    return roles


SCHEMA = TableSchema(
    {"text": TEXTS, "label": LABELS, "weight": "", "time": TIMES},
    ("text", "label"),
    prose=("text", "label"),
    guess=_guess,
)
UNLABELLED = TableSchema(
    {"text": TEXTS, "label": LABELS, "time": TIMES},
    ("text",),
    prose=("text", "label"),
    guess=_guess,
)


def _sizes(lists: Any) -> Array:
    return to_numpy(pc.list_value_length(lists)).astype(np.int64)


class TextAdapter(Tokenizer, TimeOptions, TableOptions, SplitAdapter):
    """Text from fastText and labelDoc files, tables, plain files and Python lists."""

    name = "text"

    pairing: Pairing = "input-label"
    """`input-label` labels or searches text; `one-rest` finds a sentence's article, `one-one` its
    fellow sentence; `window` learns word vectors."""
    format: Literal["fasttext", "labeldoc", "table", "plain"] | None = None
    """By default, as the file's name and first lines show."""
    ngrams: Annotated[int, Field(ge=1, le=8)] = 1
    """The longest run of words that is a feature. By default 2 for labelled text, else 1."""
    min_count: Count = 1
    """Rarer words and n-grams get no vector. By default 5 under `window`, else 1."""
    min_label_count: Count = 1
    """Rarer labels get no vector."""
    label_prefix: Annotated[str, Field(min_length=1)] = "__label__"
    """What marks a label in the fastText format."""
    keep_prefix: bool = False
    """Whether a label's name keeps its prefix."""
    label_separator: Annotated[str, Field(min_length=1)] = "|"
    """What stands between several labels in one cell of a table."""
    answers: Literal["labels", "documents"] | None = None
    """What a table's label column holds. By default, documents if its cells are sentences."""
    window: Count | tuple[Count, Annotated[int, Field(ge=0, le=2**30)]] = 5
    """How many words on each side predict a word; or [before, after]."""
    subsample: Share = 1e-4
    """Words more frequent than this share are often left out of windows; 0 keeps them all."""
    words: NonNegative = 0.0
    """The weight of a second task, which learns each word from its window."""
    documents: Source | None = None
    """The documents that held-out answers are ranked among, one a line."""
    word_namespace: str = "word"
    """Where the words live."""
    label_namespace: str = "label"
    """Where the labels live."""

    @property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer.part_of(self)

    def read(self) -> Records:
        splits = {}
        for split, sources in self.sources.items():
            parts = [part for source in sources for part in self._records(source) if len(part)]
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
        running = self.pairing == "window"
        labelled = self.pairing == "input-label" and splits["train"].groups is None
        if labelled and not self.weights and "ngrams" not in self.model_fields_set:
            self.ngrams = 2
        if running and "min_count" not in self.model_fields_set:
            self.min_count = 5
        return Records(
            **splits,
            pairing=self.pairing,
            namespaces=(
                self.word_namespace,
                self.word_namespace if running else self.label_namespace,
            ),
            tokenizer=self._tokenizer,
            min_count=self.min_count,
            min_label_count=self.min_label_count,
            window=(self.window,) * 2 if isinstance(self.window, int) else self.window,
            subsample=self.subsample,
            words=0 if running else self.words,
            pool=self._pool(),
        )

    def _pool(self) -> Bags | None:
        if not self.documents:
            return None
        texts = [Lines.whole(read_lines(source, self.encoding)).texts for source in self.documents]
        bags = self._bags(pa.concat_arrays(texts))
        return bags.take(np.flatnonzero(bags.lists.sizes))

    def _records(self, source: Any) -> list[RecordSet]:
        form: str | None = self.format
        lines = None
        if not isinstance(source, Path) and not hasattr(source, "columns"):
            source = source if isinstance(source, dict | tuple) else list(source)
        if isinstance(source, Path) or (
            isinstance(source, list | tuple) and source and isinstance(source[0], str)
        ):
            suffix = ending(source) if isinstance(source, Path) else ""
            named = suffix in TABLE_ENDINGS
            if form is None and (not named or suffix in (".csv", ".tsv")):
                is_file = isinstance(source, Path)
                source = TextFile(source, self.encoding) if isinstance(source, Path) else source
                first = source.first if is_file else Lines.of(source)
                form = self._format_of(first.texts[:SAMPLE].to_pylist(), named, is_file)
            if form not in (None, "table"):
                lines = Lines.whole(read_lines(source, self.encoding)).filled(self.reading)
        if lines is None:
            schema = SCHEMA if self.pairing == "input-label" else UNLABELLED
            tables = list(read_tables([source], schema, self, self.reading))
            if not tables:
                return []
            table = Table.whole(tables)
            return [self._usable(self._with_source(self._from_table(table), table), table.lines)]
        if self.format is None:
            self.reading.note(f"{lines.source} is read as {form}")
        if form == "fasttext" or self.pairing == "window":
            return [self._from_tokens(lines)]
        return [self._usable(self._from_parts(lines.texts, form == "labeldoc"), lines)]

    def _format_of(self, texts: list[str], named_as_table: bool, is_file: bool) -> str:
        texts = [text for text in texts if text.strip()]
        marked = re.compile(rf"(^|\s){re.escape(self.label_prefix)}")
        tabbed = [text.split("\t") for text in texts if "\t" in text.strip()]
        if any(map(marked.search, texts)) and not (
            named_as_table and not any("\t" in t for t in texts)
        ):
            return "fasttext"
        if self.columns or self.separator or self.header is not None:
            return "table"
        if self.pairing == "input-label":
            short = any(
                np.mean([" " in row[i].strip() for row in tabbed] or 1) < 0.2 for i in (0, -1)
            )
            if named_as_table or (is_file and short and 2 * len(tabbed) > len(texts)):
                return "table"
            return "labeldoc" if 2 * len(tabbed) > len(texts) else "fasttext"
        if named_as_table and len(set(map(len, tabbed))) < 2:
            return "table"
        return "labeldoc" if tabbed and self.pairing != "window" else "plain"

    def _own_weights(self, chunks: Bags) -> tuple[Bags, Array | None]:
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
        chunks, weights = self._own_weights(split_at_spaces(texts))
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
            part = (
                "words"
                if self.pairing == "window"
                else "labels"
                if records.groups is None
                else "parts"
            )
            faults = {
                f"has fewer than two {part}": sizes + (texts > 0) * (self.pairing == "rest-one") < 2
            }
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
        chunks, weights = self._own_weights(split_at_spaces(texts))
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
        groups = Ragged.of_sizes(_sizes(parts), np.arange(len(bags)))
        inputs, wanted = None, bags.lists.sizes > 0
        if self.pairing == "input-label":
            inputs, wanted = bags.take(groups.offsets[:-1]), wanted & (groups.positions > 0)
        groups = Ragged.of_sizes(groups.keep(wanted).sizes, np.arange(wanted.sum()))
        return RecordSet(bags.take(np.flatnonzero(wanted)), inputs, groups)

    def _from_table(self, table: Table) -> RecordSet:
        texts = pc.replace_substring(table.columns["text"], LIST_SEPARATOR, " ")
        if self.pairing == "window":
            return RecordSet(self._bags(texts))
        if self.pairing != "input-label":
            parted = pc.replace_substring(table.columns["text"], LIST_SEPARATOR, "\t")
            return self._from_parts(parted, parted != texts)
        answers = table.columns["label"]
        if self.answers is None:
            wordy = (
                np.mean(
                    [
                        len(text.split(self.label_separator)[0].split())
                        for text in answers[:SAMPLE].to_pylist()
                    ]
                )
                > 4
            )
            self.answers = "documents" if wordy else "labels"
        weights = (
            table.numbers("weight", lowest=0).astype("f4") if "weight" in table.columns else None
        )
        if self.answers == "documents":
            bags = self._bags(pc.replace_substring(answers, LIST_SEPARATOR, " "))
            filled = bags.lists.sizes > 0
            members, groups = (
                bags.take(np.flatnonzero(filled)),
                Ragged.of_sizes(filled, np.arange(filled.sum())),
            )
        else:
            members, groups = listed(answers, self.label_separator), None
        return RecordSet(members, self._bags(texts), groups, weights)

    def _with_source(self, records: RecordSet, table: Table) -> RecordSet:
        """With the rows as they were written, and their times."""
        between = {"label": self.label_separator}
        rows = {
            role: pc.replace_substring(column, LIST_SEPARATOR, between.get(role, " "))
            for role, column in table.columns.items()
        }
        clock = Clock(self.time_format, self.reading)
        times = clock.times(rows["time"]) if "time" in rows else None
        return replace(records, source=pa.table(rows), time=times)


def listed(cells: Names, separator: str) -> Bags:
    """Cells that list names."""
    lists = pc.split_pattern(pc.replace_substring(cells, separator, LIST_SEPARATOR), LIST_SEPARATOR)
    return Bags.of_arrow(
        type(lists).from_arrays(lists.offsets, pc.utf8_trim_whitespace(lists.values))
    )
