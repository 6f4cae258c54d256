"""YAML as plain text values, each with its line. Options give the values their types, so `no`,
`010` and `1e-3` mean what was typed."""

from typing import Any

import yaml

from starflow.errors import StarflowError

MOST_BYTES = 2**20
MOST_DEPTH = 32
MOST_VALUES = 200_000  # counting each alias as a copy

Address = tuple[str | int, ...]


class Tree:
    """`value` holds dicts, lists, strings and None; `lines` gives the line of each address."""

    def __init__(self, text: str, source: str) -> None:
        self.source = source
        self.lines: dict[Address, int] = {}
        try:
            self._refuse_depth(text)
            root = yaml.compose(text, yaml.BaseLoader)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            tab = "; indent with spaces, not tabs" if "'\\t'" in str(error.problem) else ""
            raise self._error(line, f"this is not valid YAML: {error.problem}{tab}") from error
        except yaml.YAMLError as error:
            raise StarflowError(f"{source} is not YAML: {str(error).splitlines()[0]}") from error
        self.value = None if root is None else self._plain(root, (), root.start_mark.line + 1)

    def _error(self, line: int, message: str) -> StarflowError:
        return StarflowError(f"{self.source}, line {line}: {message}")

    def _refuse_depth(self, text: str) -> None:
        depth = 0
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MOST_DEPTH:
                line = event.start_mark.line + 1 if event.start_mark else 1
                raise self._error(line, f"nested over {MOST_DEPTH} deep")

    def _plain(self, node: yaml.Node, address: Address, line: int) -> Any:
        self.lines[address] = line
        if len(self.lines) > MOST_VALUES or len(address) > MOST_DEPTH:
            raise self._error(line, f"aliases make over {MOST_VALUES:,} values, or nest too deep")
        if isinstance(node, yaml.SequenceNode):
            return [
                self._plain(item, (*address, i), item.start_mark.line + 1)
                for i, item in enumerate(node.value)
            ]
        if isinstance(node, yaml.ScalarNode):
            listed = address and isinstance(address[-1], int)  # there, null may be a name
            is_null = node.value in ("", "~", "null") and not (node.style or listed)
            return None if is_null else node.value
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(line, "a key must be a plain name")
            if key.value in mapping:
                first = self.lines[(*address, key.value)]
                raise self._error(line, f"{key.value!r} was already given on line {first}")
            mapping[key.value] = self._plain(value, (*address, key.value), line)
        merged = mapping.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise self._error(self.lines[(*address, "<<")], "`<<` merges only mappings")
            mapping = other | mapping
        return mapping
