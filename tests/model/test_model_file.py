import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

import starflow
from starflow import Model, StarflowError
from starflow.arrays import blockwise, tensor_file
from starflow.model import known_file

RELEASED = Path(__file__).with_name("format-1")  # saved by the release that introduced the format
FORMAT_1 = RELEASED / "mixed"
EXPECTED = json.loads((FORMAT_1 / "expected.json").read_text())


@pytest.fixture
def copy():
    shutil.copytree(FORMAT_1, "run")
    return Path("run/model.safetensors")


def ask_everything(model):
    return [model.predict(**each["query"], k=3) for each in EXPECTED]


@pytest.mark.parametrize("folder", sorted(RELEASED.iterdir()), ids=lambda path: path.name)
def test_format_1_opens_whole_and_saves_again(level, folder):
    model = starflow.load(folder)
    model.save("again.safetensors")
    for each in json.loads((folder / "expected.json").read_text()):
        for opened in (model, starflow.load("again.safetensors")):
            assert [list(answer) for answer in opened.predict(**each["query"], k=3)] == [
                pytest.approx(answer, abs=1e-4) for answer in each["answers"]
            ]
    if folder.name != "parts":
        assert model.accumulators().shape == model.table.vectors.shape


def test_known_facts_in_many_blocks_come_back_whole(trained, monkeypatch):
    monkeypatch.setattr(known_file, "_BLOCK", 5)
    trained.model.save("m.safetensors")
    assert np.array_equal(starflow.load("m.safetensors").known.links, trained.model.known.links)


def test_the_model_file_holds_no_facts_and_has_ordinary_permissions(trained):
    path = trained.folder.path / "model.safetensors"
    assert {name.split(".")[0] for name in load_file(path)} == {"vectors", "names"}
    assert path.stat().st_mode == (trained.folder.path / "metrics.json").stat().st_mode


@pytest.mark.parametrize("name", ["model.safetensors", "model.known.safetensors"])
@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255), st.booleans())
def test_a_cut_or_altered_file_is_refused_or_unchanged(name, place, flip, cut):
    shutil.copytree(FORMAT_1, "run", dirs_exist_ok=True)
    data = bytearray((FORMAT_1 / name).read_bytes())
    at = int(place * len(data))
    data[at] ^= flip
    Path("run", name).unlink()
    Path("run", name).write_bytes(data[:at] if cut else data)
    try:
        answers = ask_everything(starflow.load("run"))
    except StarflowError as error:
        assert name in str(error)
    else:
        assert answers == ask_everything(starflow.load(FORMAT_1))


@settings(max_examples=150)
@given(
    st.sampled_from(["model", "known"]),
    st.integers(0, 999),
    st.integers(0, 999),
    st.sampled_from([-1, 0, 3, 2**31 - 1, 2**40]),
)
def test_a_forged_file_with_true_checksums_never_gets_past_the_checks(kind, which, place, value):
    shutil.copytree(FORMAT_1, "run", dirs_exist_ok=True)
    path = Path("run", "model.safetensors" if kind == "model" else "model.known.safetensors")
    header, arrays = tensor_file.TensorFile(path, kind).header, load_file(path)
    array = arrays[sorted(arrays)[which % len(arrays)]].reshape(-1)
    array[place % len(array) :][:1] = np.array(value).astype(array.dtype)
    tensor_file.write(path, kind, header, arrays)
    try:
        assert len(ask_everything(starflow.load("run"))) == len(EXPECTED)
    except StarflowError as error:
        assert "\n" not in str(error)


def test_other_files_are_refused_by_name(copy, write, monkeypatch):
    save_file({"x": np.zeros(3)}, "other.safetensors")
    for path, message in [
        ("other.safetensors", "not a starflow model"),
        (write("junk", "hello"), "damaged"),
        ("run/model.known.safetensors", "a starflow known file"),
        ("absent", "cannot read"),
    ]:
        with pytest.raises(StarflowError, match=message):
            starflow.load(path)
    model = starflow.load(copy)
    model.save("twin.safetensors")
    Path("twin.known.safetensors").replace("run/model.known.safetensors")
    with pytest.raises(StarflowError, match="belongs to another model"):
        starflow.load(copy)
    with monkeypatch.context() as patch:
        patch.setattr(tensor_file, "FORMAT", 99)
        model.save(copy)
    with pytest.raises(StarflowError, match=r"has format 99.*upgrade starflow"):
        starflow.load(copy)


def models(alphabet):
    names = st.lists(st.text(alphabet, min_size=1), min_size=1, max_size=5, unique=True)
    numbers = st.floats(width=32, allow_nan=False, allow_infinity=False)
    return st.tuples(names, st.integers(1, 20), st.lists(numbers, min_size=1)).map(
        lambda drawn: Model.of_vectors(drawn[0], np.resize(drawn[2], (len(drawn[0]), drawn[1])))
    )


def assert_same(first, second):
    assert first.names() == second.names()
    assert first.vectors().tobytes() == second.vectors().tobytes()


@given(models(st.characters(codec="utf-8")))
def test_any_model_is_saved_and_loaded_exactly(model):
    model.save("m.safetensors")
    assert_same(starflow.load("m.safetensors"), model)


@pytest.mark.parametrize("name", ["v.txt", "v.tsv", "v.npz", "v.parquet"])
@given(models(st.characters(categories=["L", "N", "P", "S"])))
def test_exported_vectors_come_back_exactly(command, name, model):
    model.save("m.safetensors")
    command("export", "m.safetensors", name, "--overwrite")
    assert_same(starflow.load(name), model)


@pytest.mark.parametrize("name", ["mine.tsv", "mine.tsv.known.safetensors"])
def test_saving_replaces_only_a_model(write, name):
    write(name, "my notes")
    with pytest.raises(StarflowError, match="not a starflow model"):
        Model.of_vectors(["a"], np.eye(1)).save("mine.tsv")
    assert Path(name).read_text() == "my notes"


def test_an_export_never_replaces_its_model(command, copy):
    words = ["export", "run", copy, "--format", "npz", "--overwrite"]
    assert "the model itself" in command(*words, status=2).err


def test_npz_is_refused_where_one_long_name_would_pad_all_the_others(command):
    Model.of_vectors([*range(500), "x" * 100_000], np.ones((501, 2))).save("m")
    assert "export to .parquet" in command("export", "m", "v.npz", status=2).err


def test_export_respells_only_what_it_must_and_says_so(command):
    Model.of_vectors(["007", "New York", "a\tb"], np.eye(3)).save("m.safetensors")
    assert "2 names" in command("export", "m.safetensors", "v.txt").err
    assert Path("v.txt").read_text() == "3 3\n007 1 0 0\nNew_York 0 1 0\na\\tb 0 0 1\n"
    assert "--overwrite" in command("export", "m.safetensors", "v.txt", status=2).err
    command("export", "m.safetensors", "p.tsv", "--format", "projector")
    assert Path("p.tsv").read_text() == "1\t0\t0\n0\t1\t0\n0\t0\t1\n"
    assert Path("p.names.tsv").read_text().splitlines()[:3] == [
        "name\tlabel",
        "007\t007",
        "New York\tNew York",
    ]


def test_a_first_query_reads_only_its_blocks_and_answers_the_same(trained, monkeypatch):
    monkeypatch.setattr(known_file, "_BLOCK", 5)
    monkeypatch.setattr(blockwise, "LARGE", 64)
    model = trained.model
    model.save("m.safetensors")
    for name in model.names()[::3]:
        loaded = starflow.load("m.safetensors", mapped=True)
        for query in ({"head": name}, {"tail": name}):
            expected = model.predict(**query, relation="knows", k=100)
            assert loaded.predict(**query, relation="knows", k=100) == expected
            assert ("queries" in vars(loaded.known)) == ("tail" in query)
    copy = pickle.loads(pickle.dumps(starflow.load("m.safetensors")))
    assert np.array_equal(copy.known.links, model.known.links)
