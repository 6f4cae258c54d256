"""What describes names: bags of features, and labels to show."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from starflow.data.bags import Bag, Bags
from starflow.data.names import Names, as_names, encode
from starflow.data.tokenizer import Tokenizer, at_spaces


@dataclass(frozen=True)
class Features:
    """A bag of words, tags or attributes for each of some names. A name may come many times.

    A name's vector is its own row plus `weight` times its features' sum over the root of their
    number. With `add_names`, a name that no task has gets a vector from its features alone.
    """

    names: Names
    bags: Bags
    namespaces: tuple[str, str] = ("entity", "word")
    weight: float = 1.0
    tokenizer: Tokenizer = field(default_factory=at_spaces)
    min_count: int = 1
    add_names: bool = True

    @classmethod
    def of(cls, bags: Mapping[Any, Bag], **settings: Any) -> Self:
        names, (codes,) = encode([as_names(bags)], exact=False)
        tokenizer = settings.get("tokenizer") or at_spaces()
        return cls(names.take(codes), tokenizer.bags(bags.values()), **settings)


@dataclass(frozen=True)
class Labels:
    """Readable labels to show beside names, and prefixes that shorten names, as for IRIs."""

    names: Names
    labels: Names
    prefixes: dict[str, str] = field(default_factory=dict)
