import io
import json
import re
import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import planted
import starflow
from starflow import StarflowError
from starflow_plugins.starspace.flags import Flags

TAGGED = [f"{text} __label__{label}" for text, label in planted.texts()]
BASKETS = [
    " ".join(f"__label__{w}" for w in text.split() if w[0] == "t")
    for text, _ in planted.texts(600, 30)
]
DOCUMENTS = [
    "\t".join(text for text, _ in planted.texts(90, 30, seed)[i::30])
    for seed in range(10)
    for i in range(30)
]


@pytest.fixture
def starspace(command, monkeypatch):
    def run(words, typed="", status=0):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(typed.encode()), "utf-8"))
        result = command("starspace", *words.split(), status=status)
        return result.err if status else result.out

    return run


def hit(out, k):
    return float(re.search(rf"hit@{k}: (\S+)", out)[1])


def binary(ngrams=2):
    """A small model in the original's format."""
    header = struct.pack("<9i??c", 2, 5, 1, 1, 10, 50, ngrams, 2, 0, True, False, b":")
    words = b"".join(struct.pack("<Q", len(word)) + word for word in (b"fastText", b"dot"))
    entries = b"".join(
        n + struct.pack("<xqb", 1, n[:1] == b"_") for n in (b"a", b"__label__x", b"__label__y")
    )
    matrix = b"[5,2]((1,0),(2,0),(0,3),(0,1e-1),(0,0.1))"
    return (
        b"STARSPACE-2018-2\0"
        + header
        + words
        + struct.pack("<4iq", 5, 3, 1, 2, 9)
        + entries
        + matrix
    )


def test_train_and_test_give_the_originals_outputs(starspace, write):
    write("tags", "\n".join(TAGGED))
    saving = "-saveEveryEpoch TRUE -saveTempModel 1"
    starspace(f"train -trainFile tags --model m -dim 10 -ngrams 2 {saving} -epoch 2")
    assert {"m", "m.tsv", "m_epoch1", "m_epoch1.tsv"} < {path.name for path in Path().iterdir()}
    assert Path("m.tsv").read_text().splitlines()[-1].count("\t") == 10
    out = starspace("test -testFile tags -model m -predictionFile p -K 2")
    assert re.fullmatch(
        r"Evaluation Metrics : \nhit@1: \S+ hit@10: 1 hit@20: 1 hit@50: 1 mean ranks : \S+ "
        r"Total examples : 300\n",
        out,
    )
    assert hit(out, 1) > 0.95 < hit(starspace("test -testFile tags -model m.tsv"), 1)
    example = r"Example 0:\nLHS:\n(\S+ ){8}\nRHS: \n__label__topic0 \nPredictions: \n"
    assert re.match(
        example + r"\(\+\+\) \[\S+\]\t__label__topic0 \n\(--\) .*\n\nExample 1:",
        Path("p").read_text(),
    )
    assert re.match(
        r"Enter some text: 0\[\S+\]: __label__topic2 \n1\[",
        starspace("query_predict m 2", "t2w1 t2w2\n"),
    )
    assert starspace("query_nn m 3", "t2w1\n").startswith("Enter some text: t2w1 1\n")
    assert len(starspace("embed_doc m", "t2w1 t2w2\n").splitlines()[1].split()) == 10


@pytest.mark.parametrize("mode", [1, 2, 3, 4])
@pytest.mark.parametrize("form", ["fastText", "labelDoc"])
def test_each_mode_learns(starspace, write, form, mode):
    write("data", "\n".join(BASKETS if form == "fastText" else DOCUMENTS))
    write(
        "base",
        "\n".join(line.split("\t", 1 + (mode != 2))[-1 if mode < 3 else 1] for line in DOCUMENTS),
    )
    starspace(
        f"train -trainFile data -model m -trainMode {mode} -fileFormat {form} "
        "-epoch 40 -lr 0.05 -margin 0.5 -dim 30"
    )
    assert (
        hit(starspace("test -testFile data -model m" + " -basedoc base" * (form == "labelDoc")), 50)
        > 0.9
    )


def test_word_vectors_gzip_parts_validation_and_a_second_start(starspace, write):
    write("part00.gz", "\n".join(TAGGED[:150])), write("part01.gz", "\n".join(TAGGED[150:]))
    flags = "train -trainFile part -compressFile gzip -numGzFile 2 -dim 10"
    starspace(f"{flags} -model words -trainMode 5 -epoch 20 -margin 0.5")
    assert all(near.name.startswith("t1") for near in starflow.load("words").neighbors("t1w1", 3))
    starspace(
        f"{flags} -model m -initModel words.tsv -validationFile part "
        "-trainWord 1 -lr 1e-9 -termLr 0"
    )
    assert starflow.load("m").vectors(["t1w1"]) == pytest.approx(
        starflow.load("words").vectors(["t1w1"]), abs=1e-4
    )


def test_the_printed_workflow_trains_the_same_model(starspace, write):
    flags = (
        "train -trainFile tags -model m -similarity dot -adagrad false -dropoutLHS 0.2 -shareEmb 0"
    )
    write("tags", "\n".join(TAGGED))
    starspace(flags)
    model = starflow.run(write("flow.yaml", starspace(f"{flags} --print-workflow"))).model
    assert model.table.vectors.tobytes() == starflow.load("m").table.vectors.tobytes()


def test_a_start_from_a_model_keeps_its_settings(starspace, write):
    write("tags", "\n".join(TAGGED))
    starspace("train -trainFile tags -model m -dim 10 -ngrams 2 -similarity dot -epoch 2")
    starspace("train -trainFile tags -model n -initModel m -epoch 1")
    spec = starflow.load("n").specs["text"]
    assert (spec.tokenizer.ngrams, spec.scoring.similarity) == (2, "dot")
    assert starflow.load("n").settings["epochs"] == 1


def test_embed_doc_takes_weights(starspace, write):
    write("m", binary(ngrams=1).replace(b"[5,2]", b"[3,2]").replace(b",(0,1e-1),(0,0.1)", b""))
    assert starspace("embed_doc m", "a:2\n") == "a:2\n2 0 \n"


@pytest.mark.parametrize("flag", ["-saveEveryEpoch", "-saveTempModel"])
def test_each_epoch_has_its_own_file_only_with_both_flags(starspace, write, flag):
    starspace(f"train -trainFile {write('tags', chr(10).join(TAGGED))} -model m -epoch 2 {flag} 1")
    assert not list(Path().glob("m_epoch*"))


def test_help_lists_the_flags(starspace):
    assert "-negSearchLimit" in starspace("train -h")
    assert "-negSearchLimit" in starspace("test -dim 3 -help")


def test_only_starflows_own_files_are_replaced(starspace, write):
    write("tags", "\n".join(TAGGED)), write("mine.tsv", "notes"), write("n_epoch1", "notes")
    for _ in range(2):
        starspace("train -trainFile tags -model m -epoch 1")
        starspace("test -testFile tags -model m -predictionFile p")
    for words in [
        "train -trainFile tags -model mine",
        "train -trainFile tags -model m -initModel m",
        "train -trainFile tags -model n -saveEveryEpoch 1 -saveTempModel 1",
        "test -testFile tags -model m -predictionFile mine.tsv",
    ]:
        assert "error: " in starspace(words, status=2)
    assert Path("mine.tsv").read_text() == Path("n_epoch1").read_text() == "notes"


def test_exclude_lhs_changes_the_metrics(starspace, write):
    (
        write("m.tsv", "__label__a\t1\t0\n__label__b\t1\t1\n__label__c\t0\t1\n"),
        write("t", "__label__a __label__b\n"),
    )
    flags = "test -testFile t -model m.tsv -trainMode 1 -excludeLHS"
    assert [hit(starspace(f"{flags} {switch}"), 1) for switch in (0, 1)] == [0, 1]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-epochs 3", "did you mean -epoch"),
        ("-dim", "needs a value"),
        ("-dim x", "dim: should be"),
        ("-model tags", "would replace an input"),
        ("-model tags/m", "cannot write"),
    ],
)
def test_a_wrong_flag_is_refused(starspace, write, words, message):
    write("tags", "\n".join(TAGGED))
    assert message in starspace(f"train -trainFile tags -model m {words}", status=2)


def test_the_manual_covers_every_flag():
    page = (Path(__file__).parents[3] / "docs/starspace.md").read_text()
    assert [flag for flag in Flags.model_fields if f"`-{flag}`" not in page] == []


def test_a_binary_model_loads_wherever_one_is_accepted(write, starspace):
    model = starflow.load(write("m", binary()))
    assert [(p.name, round(p.score, 3)) for p in model.predict(text="a a")] == [
        ("__label__x", 2.309),
        ("__label__y", 0.173),
    ]
    assert starspace("print_ngrams m", "a\na b\n") == "a\t1\t0\na b\t0\t0.1\n"
    model.save("m.safetensors")
    assert starflow.load("m.safetensors").predict(text="a a") == model.predict(text="a a")


@settings(max_examples=400)
@given(
    st.lists(st.tuples(st.integers(17, len(binary()) - 1), st.integers(0, 255)), max_size=3),
    st.integers(17, 400),
)
def test_a_damaged_binary_model_is_refused_or_works(write, changes, length):
    data = bytearray(binary())
    for at, byte in changes:
        data[at] = byte
    try:
        vector = starflow.load(write("m", bytes(data[:length]))).embed(["a b"])
    except StarflowError as error:
        assert "damaged" in str(error)
    else:
        assert vector.shape == (1, 2)


@pytest.mark.parametrize("name", ["cosine", "dot-bigrams", "labeldoc", "unshared"])
def test_the_originals_models_give_its_answers(shared, starspace, name):
    folder = shared / "starspace-models"
    expected, model = json.loads((folder / f"{name}.expected.json").read_text()), folder / name
    base = f" {folder}/docs.basedoc" * (name == "labeldoc")
    for query in expected["queries"]:
        found = re.findall(
            r"\d\[(\S+)\]: (.*) \n", starspace(f"query_predict {model} 3{base}", query["text"])
        )
        assert [text for _, text in found] == [best["name"] for best in query["top3"]]
        assert [float(s) for s, _ in found] == pytest.approx(
            [best["score"] for best in query["top3"]], abs=2e-5
        )
        if "embed_doc" in query:
            vector = np.array(
                starspace(f"embed_doc {model}", query["text"]).splitlines()[1].split(), float
            )
            assert vector == pytest.approx(query["embed_doc"], abs=2e-5)
    for suffix in ("", ".tsv") if "test_on_tsv_model" in expected else ():
        assert expected["test_on_tsv_model"] in starspace(
            f"test -testFile {folder}/tags.test -model {model}{suffix}"
        )
