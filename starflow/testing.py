"""The contract that every adapter keeps, as tests for its author to inherit. It needs pytest.

class TestCitations(AdapterContract):
    adapter = "citations"
    plugins = [my_module]  # unless it is installed

    @pytest.fixture
    def options(self, tmp_path):
        return {"path": ...}
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import pytest

import starflow
from starflow.workflow.plugins import find_plugins
from starflow.workflow.workflow import Workflow

Options = dict[str, Any]


class AdapterContract:
    """The fixture `options` gives the adapter a sample of some dozens of rows, in files."""

    adapter: ClassVar[str]
    plugins: ClassVar[Sequence[object]] = ()
    before: ClassVar[Sequence[Any]] = ()  # any steps that it needs

    def _run(self, options: Options, *steps: Any, out: Path | None = None) -> starflow.Run:
        flow = {"steps": [*self.before, {self.adapter: options}, *steps]}
        return starflow.run(flow, plugins=self.plugins, out=out)

    def _step(self, options: Options) -> starflow.Step:
        flow = {"steps": [*self.before, {self.adapter: options}]}
        return Workflow(flow, find_plugins(self.plugins)).steps[-1]

    def test_it_and_its_options_are_described(self) -> None:
        kind = find_plugins(self.plugins).step(self.adapter)
        assert issubclass(kind, starflow.Adapter)
        assert kind.__doc__
        assert [name for name, field in kind.model_fields.items() if not field.description] == []

    def test_it_accounts_for_what_it_read_and_leaves_its_inputs_alone(
        self, options: Options
    ) -> None:
        before = {path: path.read_bytes() for path in self._step(options).inputs}
        assert sum(self._run(options).metrics["read"][self.adapter]["used"].values()) > 0
        assert {path: path.read_bytes() for path in before} == before

    def test_the_saved_workflow_gives_the_same_model(
        self, options: Options, tmp_path: Path
    ) -> None:
        train = {"train": {"preset": "fast", "dim": 8, "epochs": 2}}
        first = self._run(options, "split", train, "evaluate", "refit", out=tmp_path / "run")
        again = starflow.run(tmp_path / "run/workflow.yaml", plugins=self.plugins)
        assert again.metrics["tasks"] == first.metrics["tasks"]
        saved = starflow.load(tmp_path / "run")
        assert saved.names() == again.model.names()
        assert saved.vectors().tobytes() == again.model.vectors().tobytes()

    @pytest.mark.parametrize(
        "content", [None, b"", b"\x00\xff\xfe junk\n"], ids=["absent", "empty", "junk"]
    )
    def test_an_unusable_input_is_a_starflow_error(
        self, options: Options, content: bytes | None, tmp_path_factory: pytest.TempPathFactory
    ) -> None:
        """Stand-ins of the same names take the place of the files, which are never touched."""
        step, spoilt = self._step(options), dict(options)
        for name, value in step:
            paths = [path for path in step.inputs if path in _listed(value)]
            stand_ins = [tmp_path_factory.mktemp("input") / path.name for path in paths]
            if content is not None:
                for path in stand_ins:
                    path.write_bytes(content)
            if paths:
                spoilt[name] = stand_ins if isinstance(value, list) else stand_ins[0]
            elif value is None:
                spoilt.pop(name, None)  # such as a folder, which became its files
        with pytest.raises(starflow.StarflowError):
            self._run(spoilt, "train")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
