"""The original's flags, and the workflow that they stand for."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field

from starflow import StarflowError
from starflow.api import Count, NonNegative, Options, Pairing, Positive, Share, typed, unknown

Switch = Annotated[bool, BeforeValidator(lambda word: str(word).lower() in ("true", "1"))]
_EFFORT = {"epoch", "minCount", "minCountLabel", "maxNegSamples", "negSearchLimit"}
PAIRINGS: tuple[Pairing, ...] = get_args(Pairing)


class Flags(Options):
    """Named, and with defaults, as in the original."""

    trainFile: str = ""
    validationFile: str = ""
    testFile: str = ""
    predictionFile: str = ""
    basedoc: str = ""
    model: str = ""
    initModel: str = ""
    fileFormat: Literal["fastText", "labelDoc"] = "fastText"
    compressFile: Literal["", "gzip"] = ""
    numGzFile: Annotated[int, Field(ge=1, le=10_000)] = 1
    label: str = "__label__"
    useWeight: Switch = False
    weightSep: str = ":"
    normalizeText: Switch = False
    minCount: int = 1
    minCountLabel: int = 1
    ngrams: Count = 1
    bucket: Count = 2_000_000
    trainMode: Annotated[int, Field(ge=0, le=5)] = 0
    trainWord: Switch = False
    wordWeight: NonNegative = 0.5
    ws: Count = 5
    dim: Count = 100
    epoch: Count = 5
    maxTrainTime: Positive = 8_640_000
    validationPatience: Count = 10
    lr: Positive = 0.01
    termLr: NonNegative = 1e-9
    adagrad: Switch = True
    norm: NonNegative = 1
    initRandSd: NonNegative = 0.001
    shareEmb: Switch = True
    loss: Literal["hinge", "softmax"] = "hinge"
    margin: NonNegative = 0.05
    similarity: Literal["cosine", "dot"] = "cosine"
    p: NonNegative = 0.5
    negSearchLimit: Count = 50
    maxNegSamples: Count = 10
    dropoutLHS: Share = 0
    dropoutRHS: Share = 0
    K: Count = 5
    excludeLHS: Switch = False
    saveEveryEpoch: Switch = False
    saveTempModel: Switch = False
    thread: Count = 10
    batchSize: Count = 5
    verbose: Switch = False
    debug: Switch = False

    @classmethod
    def parse(cls, words: Sequence[str], *needed: str) -> Self:
        given = {}
        for at in range(0, len(words), 2):
            name = words[at].removeprefix("-").removeprefix("-")
            if name == words[at] or name not in cls.model_fields:
                raise unknown("flag", words[at], [f"-{flag}" for flag in cls.model_fields])
            if at + 1 == len(words):
                raise StarflowError(f"-{name} needs a value")
            given[name] = words[at + 1]
        for name in (name for name in needed if not given.get(name)):
            raise StarflowError(f"-{name} is missing")
        return typed(cls, given)

    def over(self, saved: dict[str, Any]) -> "Flags":
        """A model's own flags win, except those that the original's models do not hold."""
        typed_now = self.model_dump(include=self.model_fields_set & {"p", "label", "normalizeText"})
        return typed(Flags, self.model_dump() | saved | typed_now)

    def going_on_from(self, saved: dict[str, Any]) -> "Flags":
        """As `over`, but a flag that was typed still says how much to train."""
        return self.over(
            {k: v for k, v in saved.items() if k not in self.model_fields_set & _EFFORT}
        )

    def saved(self) -> dict[str, Any]:
        reading = {"fileFormat", "label", "useWeight", "weightSep", "normalizeText", "trainMode"}
        scoring = {"ngrams", "bucket", "similarity", "p", "shareEmb"}
        return self.model_dump(include=reading | scoring | _EFFORT)

    @classmethod
    def usage(cls) -> str:
        lines = [f"  -{name:<20} [{field.default}]" for name, field in cls.model_fields.items()]
        return "\n".join(["Flags, with their defaults:", *lines])

    def files(self, path: str) -> str | list[str]:
        return [f"{path}{i:02}.gz" for i in range(self.numGzFile)] if self.compressFile else path

    def tokenizer(self) -> dict[str, Any]:
        return {
            "tokens": "space",
            "normalize": "starspace" if self.normalizeText else "none",
            "ngrams": self.ngrams,
            "buckets": self.bucket,
            "weights": self.useWeight,
            "weight_separator": self.weightSep[:1],
        }

    def text(self) -> dict[str, Any]:
        """The options of the `text` adapter."""
        return self.tokenizer() | {
            "format": self.fileFormat.lower(),
            "pairing": PAIRINGS[self.trainMode],
            "label_prefix": self.label,
            "keep_prefix": True,
            "min_count": max(self.minCount, 1),
            "min_label_count": max(self.minCountLabel, 1),
            "window": [self.ws, self.ws - 1],
            "subsample": 0,
            "words": self.wordWeight if self.trainWord else 0,
        }

    def workflow(self) -> dict[str, Any]:
        text = {"train": self.files(self.trainFile)} | self.text()
        train = {
            "preset": "starspace",
            "dim": self.dim,
            "epochs": self.epoch,
            "max_seconds": self.maxTrainTime,
            "patience": self.validationPatience,
            "learning_rate": self.lr,
            "final_rate": self.termLr,
            "optimizer": "adagrad-row" if self.adagrad else "sgd",
            "max_norm": self.norm,
            "init_scale": self.initRandSd,
            "tables": "shared" if self.shareEmb else "separate",
            "loss": self.loss,
            "margin": self.margin,
            "similarity": self.similarity,
            "power": self.p,
            "temperature": 1,
            "negatives": self.negSearchLimit,
            "max_violations": self.maxNegSamples,
            "dropout": self.dropoutLHS,
            "right_dropout": self.dropoutRHS,
        }
        if self.validationFile:
            text["valid"] = self.files(self.validationFile)
        if self.initModel:
            train["start_from"] = self.initModel
            del train["dim"]
        return {"steps": [{"text": text}, {"train": train}]}
