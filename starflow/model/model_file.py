"""A model on disk. docs/model-file.md describes the format."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from starflow import core, machine
from starflow.arrays import blockwise, tensor_file
from starflow.arrays.blockwise import Array
from starflow.data.names import TEXT, Names, buffers, from_buffers, to_numpy
from starflow.errors import StarflowError
from starflow.model import known_file
from starflow.model.embeddings import Embeddings
from starflow.model.specs import FeatureSpec, LinkSpec, Spec
from starflow.model.vocabulary import REVERSE, Vocabulary
from starflow.options import Count, Options

MODEL_FILE = "model.safetensors"


class Header(Options):
    id: str  # ties the files beside a model to it
    dim: Count
    namespaces: list[str]
    prefixes: dict[str, str]
    tasks: dict[str, Spec]
    features: list[FeatureSpec]
    settings: dict[str, Any]
    notes: dict[str, Any]


def beside(path: Path, kind: str) -> Path:
    return path.with_name(f"{path.name.removesuffix('.safetensors')}.{kind}.safetensors")


def model_files(path: Path) -> list[Path]:
    """The files that a model at this path, or in this run folder, may consist of."""
    path = path / MODEL_FILE if path.is_dir() else path
    return [path, beside(path, "known"), beside(path, "optimizer")]


def _text_arrays(key: str, names: Names) -> dict[str, Array]:
    return dict(zip((f"{key}.bytes", f"{key}.offsets"), buffers(names), strict=True))


def _text(file: tensor_file.TensorFile, key: str) -> Names:
    return from_buffers(file.array(f"{key}.bytes", "u1"), file.array(f"{key}.offsets", "i8"))


def save(model: Embeddings, path: Path, known: bool, accumulators: Array | None = None) -> None:
    vocabulary = model.vocabulary
    arrays = {"vectors": model.table.vectors[:, : model.dim]}
    for i, (namespace, names) in enumerate(vocabulary.names.items()):
        if names.type == TEXT:
            arrays |= _text_arrays(f"names.{i}", names)
        else:
            arrays[f"names.{i}.buckets"] = to_numpy(names)
        if namespace in model.labels:
            arrays |= _text_arrays(f"labels.{i}", model.labels[namespace])
    for i, task in enumerate(model.specs):
        if task in model.answers:
            arrays[f"answers.{i}"] = model.answers[task]
    arrays |= {f"plugin.{name}": array for name, array in model.arrays.items()}
    header = Header(
        id=os.urandom(8).hex(),
        dim=model.dim,
        namespaces=list(vocabulary.names),
        prefixes=vocabulary.prefixes,
        tasks=model.specs,
        features=model.feature_specs,
        settings=model.settings,
        notes=model.notes,
    )
    for each in model_files(path):
        tensor_file.require_replaceable(each)
    # The model goes first, since it matters most. A file left from another model is refused.
    facts = model.known if known and model.has_known else None
    tensor_file.write(path, "model", header.model_dump(mode="json"), arrays)
    if facts is not None:
        known_file.write(beside(path, "known"), header.id, facts, model.learned_records)
    else:
        beside(path, "known").unlink(missing_ok=True)
    if accumulators is not None and accumulators.size:
        tensor_file.write(
            beside(path, "optimizer"), "optimizer", {"model": header.id}, {"sums": accumulators}
        )
    else:
        beside(path, "optimizer").unlink(missing_ok=True)


def _vocabulary(file: tensor_file.TensorFile, header: Header) -> Vocabulary:
    names = {}
    for i, namespace in enumerate(header.namespaces):
        if namespace.startswith("~") and namespace != REVERSE:
            buckets = file.array(f"names.{i}.buckets", "i8")
            if (np.diff(buckets, prepend=-1, append=2**28) <= 0).any():
                raise ValueError("its n-gram buckets are out of order")
            names[namespace] = pa.array(buckets)
        else:
            names[namespace] = _text(file, f"names.{i}")
    return Vocabulary(names, header.prefixes)


def _vectors(file: tensor_file.TensorFile, header: Header, mapped: bool) -> Array:
    """A large table stays on disk if that is asked for and needs no copy, or it was trained there,
    or it would crowd the memory."""
    size, spare = file.path.stat().st_size, core.stride_of(header.dim) - header.dim
    in_parts = header.settings.get("partitions") not in (None, 1)
    stays = in_parts or (mapped and not spare)
    on_disk = size > machine.memory() / 4 or (stays and size > blockwise.LARGE)
    stored = file.array("vectors", "f4", 2, on_disk)
    if stored.shape[1] != header.dim or not stored.size:
        raise ValueError("its vectors have the wrong size")
    if not spare:
        return stored
    if on_disk:
        return blockwise.joined(
            [np.pad(block, [(0, 0), (0, spare)])] for block in blockwise.pieces(stored)
        )[0]
    table = core.zeros(*stored.shape)
    table[:, : header.dim] = stored
    return table


def _check_tasks(model: Embeddings) -> None:
    spans = model.vocabulary.spans
    for name, spec in model.specs.items():
        span, rows = spans[spec.answer_namespace], model.answers.get(name, np.empty(0, int))
        if len(rows) and (np.diff(rows, prepend=span.start - 1, append=span.stop) <= 0).any():
            raise ValueError("a task's answers are outside its namespace")
        if isinstance(spec, LinkSpec) and spec.relations:
            count = len(spans["relation"])
            places = [*spec.relations, *spec.reflexive, *spec.target]
            if len(spans[REVERSE]) != count or not all(0 <= place < count for place in places):
                raise ValueError("a task has a relation that the model lacks")


def _open_beside(path: Path, kind: str, model_id: str) -> tensor_file.TensorFile:
    file = tensor_file.TensorFile(beside(path, kind), kind)
    if not isinstance(file.header, dict) or file.header.get("model") != model_id:
        raise StarflowError(f"{file.path} belongs to another model than {path}; remove it")
    return file


def read(path: Path, mapped: bool = False) -> Embeddings:
    file = tensor_file.TensorFile(path, "model")
    with file.checking():
        header = Header.model_validate(file.header)
        vocabulary, vectors = _vocabulary(file, header), _vectors(file, header, mapped)
        answers = {
            task: file.array(f"answers.{i}", "i4")
            for i, task in enumerate(header.tasks)
            if f"answers.{i}" in file
        }
        table = core.EmbeddingTable(vectors, header.dim, vocabulary.rows)
        model = Embeddings(vocabulary, table, header.tasks, header.features, answers)
        for name in (name for name in file if name.startswith("plugin.")):
            model.arrays[name.removeprefix("plugin.")] = file.array(name)
        for i, namespace in enumerate(header.namespaces):
            if f"labels.{i}.bytes" in file:
                labels = model.labels[namespace] = _text(file, f"labels.{i}")
                if len(labels) != len(vocabulary.spans[namespace]):
                    raise ValueError("its labels do not match its names")
        _check_tasks(model)
    model.settings, model.notes, model.format = header.settings, header.notes, file.format
    if beside(path, "known").exists():  # opened now, as the folder may be replaced; read if needed
        known = _open_beside(path, "known", header.id)
        model.read_known = partial(known_file.read, known, vocabulary.rows)
        model.read_records = partial(known_file.read_records, known)
    if beside(path, "optimizer").exists():
        model.accumulators = partial(
            _open_beside(path, "optimizer", header.id).array, "sums", "f4", 2
        )
    return model
