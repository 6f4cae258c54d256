"""A model on disk. docs/model-file.md describes the format."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from secrets import token_hex
from typing import Any

import numpy as np
import pyarrow as pa

from starflow import core, known_file, machine, spill, storage
from starflow.errors import StarflowError
from starflow.lists import Array
from starflow.model import Model
from starflow.names import TEXT, Names, buffers, from_buffers, to_numpy
from starflow.options import Count, Options
from starflow.specs import FeatureSpec, LinkSpec, Spec
from starflow.vocabulary import REVERSE, Vocabulary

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


def files(path: Path) -> list[Path]:
    """Those that a model at this path, or in this run folder, may consist of."""
    path = path / MODEL_FILE if path.is_dir() else path
    return [path, beside(path, "known"), beside(path, "optimizer")]


def _text_arrays(key: str, names: Names) -> dict[str, Array]:
    return dict(zip((f"{key}.bytes", f"{key}.offsets"), buffers(names), strict=True))


def _text(file: storage.Stored, key: str) -> Names:
    return from_buffers(file.array(f"{key}.bytes", "u1"), file.array(f"{key}.offsets", "i8"))


def save(model: Model, path: Path, known: bool, sums: Array | None = None) -> None:
    vocabulary = model.vocabulary
    arrays = {"vectors": model.space.vectors[:, : model.dim]}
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
    header = Header(
        id="",
        dim=model.dim,
        namespaces=list(vocabulary.names),
        prefixes=vocabulary.prefixes,
        tasks=model.specs,
        features=model.feature_specs,
        settings=model.settings,
        notes=model.notes,
    )
    header.id = token_hex(8)
    for each in files(path):
        storage.require_replaceable(each)
    # The model goes first, since it matters most. A file left from another model is refused.
    facts = model.known if known and model.has_known else None
    storage.write(path, "model", header.model_dump(mode="json"), arrays)
    if facts is not None:
        known_file.write(beside(path, "known"), header.id, facts, model.learned_records)
    else:
        beside(path, "known").unlink(missing_ok=True)
    if sums is not None and sums.size:
        storage.write(beside(path, "optimizer"), "optimizer", {"model": header.id}, {"sums": sums})
    else:
        beside(path, "optimizer").unlink(missing_ok=True)


def _vocabulary(file: storage.Stored, header: Header) -> Vocabulary:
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


def _vectors(file: storage.Stored, header: Header) -> Array:
    """A large table stays on disk if it was trained there, or would crowd the memory."""
    size, spare = file.path.stat().st_size, core.stride_of(header.dim) - header.dim
    in_parts = header.settings.get("partitions") not in (None, 1)
    on_disk = size > machine.memory() / 4 or (in_parts and size > spill.LARGE)
    stored = file.array("vectors", "f4", 2, on_disk)
    if stored.shape[1] != header.dim or not stored.size:
        raise ValueError("its vectors have the wrong size")
    if not spare:
        return stored
    if on_disk:
        return spill.joined([np.pad(own, [(0, 0), (0, spare)])] for own in spill.pieces(stored))[0]
    return np.pad(stored, [(0, 0), (0, spare)])


def _check_tasks(model: Model) -> None:
    spans = model.vocabulary.spans
    for name, spec in model.specs.items():
        answers = model.candidates_of(name, model.tasks[name].candidates().namespace)
        span = spans[answers.namespace]
        if (np.diff(answers.rows, prepend=span.start - 1, append=span.stop) <= 0).any():
            raise ValueError("a task's answers are outside its namespace")
        if isinstance(spec, LinkSpec) and spec.relations:
            count = len(spans["relation"])
            places = [*spec.relations, *spec.reflexive, *spec.target]
            if len(spans[REVERSE]) != count or not all(0 <= place < count for place in places):
                raise ValueError("a task has a relation that the model lacks")


def _open_beside(path: Path, kind: str, model_id: str) -> storage.Stored:
    file = storage.Stored(beside(path, kind), kind)
    if not isinstance(file.header, dict) or file.header.get("model") != model_id:
        raise StarflowError(f"{file.path} belongs to another model than {path}; remove it")
    return file


def read(path: Path) -> Model:
    file = storage.Stored(path, "model")
    with file.checking():
        header = Header.model_validate(file.header)
        vocabulary, vectors = _vocabulary(file, header), _vectors(file, header)
        answers = {
            task: file.array(f"answers.{i}", "i4")
            for i, task in enumerate(header.tasks)
            if f"answers.{i}" in file
        }
        space = core.Space(vectors, header.dim, vocabulary.rows)
        model = Model(vocabulary, space, header.tasks, header.features, answers)
        for i, namespace in enumerate(header.namespaces):
            if f"labels.{i}.bytes" in file:
                labels = model.labels[namespace] = _text(file, f"labels.{i}")
                if len(labels) != len(vocabulary.spans[namespace]):
                    raise ValueError("its labels do not match its names")
        _check_tasks(model)
    model.settings, model.notes, model.format = header.settings, header.notes, file.format
    if beside(path, "known").exists():  # opened now, as the folder may be replaced; read if needed
        known = _open_beside(path, "known", header.id)
        model.know(
            partial(known_file.read, known, vocabulary.rows),
            partial(known_file.read_records, known),
        )
    if beside(path, "optimizer").exists():
        model.sums = partial(_open_beside(path, "optimizer", header.id).array, "sums", "f4", 2)
    return model


Loader = Callable[[Path], Model | None]


def load(path: str | Path, plugins: Iterable[object] = ()) -> Model:
    """Opens a run folder or a model file. Plugins add other formats."""

    def loaders() -> list[Loader]:
        from starflow.registry import Registry

        return Registry(plugins).loaders

    return open_model(Path(path).expanduser(), loaders)


def open_model(path: Path, loaders: Callable[[], list[Loader]]) -> Model:
    path = files(path)[0]
    try:
        if path.exists() and not path.is_file():
            raise StarflowError(f"cannot read a model from the pipe {path}; save it to a file")
        is_native = storage.is_stored(path)
    except OSError as error:
        raise StarflowError(f"cannot read the model {path}: {error.strerror}") from error
    for loader in [] if is_native else loaders():
        if (model := loader(path)) is not None:
            return model
    return read(path)
