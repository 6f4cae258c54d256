"""The `audit` step: what in the data would make scores look better than they are."""

from typing import Any

import numpy as np

from starflow import Run, Step, Triples
from starflow.api import Array, Count, Facts, Ragged, Share, combine, datasets, relation_overlap


def _meetings(facts: Facts, train: Facts, inverse: bool) -> tuple[Array, Array]:
    """Each fact, and the relation of each training fact that joins the same two entities."""
    ends = (facts.tail, facts.head) if inverse else (facts.head, facts.tail)
    keys = combine(np.concatenate([train.head, ends[0]]), np.concatenate([train.tail, ends[1]]))
    pairs, codes = np.unique(keys, return_inverse=True)
    assert train.relation is not None
    met = Ragged.grouped(codes[: len(train)], len(pairs), train.relation).take(codes[len(train) :])
    return met.owners, met.items


def _given_away(data: Triples, facts: Facts, telling: dict[bool, Array]) -> float:
    """The share of facts that meet a training fact of a relation which gives theirs away. `telling`
    has such pairs of relations, as keys, for the same and the inverse direction."""
    total, count = 0, len(data.names["relation"])
    for known, held in facts.beside(data.splits["train"], len(data.names[data.namespaces[0]])):
        assert held.relation is not None
        given = np.zeros(len(held), bool)
        for inverse, keys in telling.items():
            rows, others = _meetings(held, known, inverse)
            given[rows[np.isin(held.relation[rows].astype(np.int64) * count + others, keys)]] = True
        total += int(given.sum())
    return total / len(facts)


class Audit(Step):
    """Reports sizes, repeats, overlap between splits, and relations that give one another away."""

    name = "audit"
    needs = ("data",)

    threshold: Share = 0.8
    """Two relations are flagged when each has more than this share of its pairs in the other."""
    least: Count = 10
    """Relations with fewer training facts are not flagged."""

    def run(self, run: Run) -> None:
        report = run.metrics[self.key] = {}
        for name, data in datasets(run.data).items():
            found: dict[str, Any] = {
                "sizes": {split: len(rows) for split, rows in data.splits.items()}
            }
            found["overlap"] = {
                split: data.overlap(split) for split in data.splits if split != "train"
            }
            summary = dict(found["sizes"])
            if isinstance(data, Triples):
                found |= {
                    "names": {n: len(names) for n, names in data.names.items()},
                    "repeats": data.repeats,
                }
                summary |= found["names"] | {"repeats": data.repeats}
                if (
                    "relation" in data.names
                    and not data.symmetric
                    and len(set(data.namespaces)) == 1
                ):
                    found |= self._relations(data)
                    summary |= {
                        kind: len(found[kind]) for kind in ("inverse", "duplicate", "symmetric")
                    }
                    summary |= {
                        f"{split}_given_away": share for split, share in found["given_away"].items()
                    }
            summary |= {
                f"{split}_in_train": counts["repeats"] for split, counts in found["overlap"].items()
            }
            report[name] = found
            run.metrics["tasks"].setdefault(self.key, {})[name] = summary

    def _relations(self, data: Triples) -> dict[str, Any]:
        train, names = data.splits["train"], data.names["relation"].to_pylist()
        assert train.relation is not None
        count = len(names)
        overlap = relation_overlap(train, count)
        flagged = (overlap.share > self.threshold) & (overlap.pairs >= self.least)
        found: dict[str, Any] = {"inverse": [], "duplicate": [], "symmetric": []}
        telling = {}
        for inverse in (True, False):
            first, second, _, _, shares = (
                c[flagged & (overlap.inverse == inverse)] for c in overlap
            )
            for a, b, share in zip(first, second, shares, strict=True):
                kind = "symmetric" if a == b else "inverse" if inverse else "duplicate"
                if a <= b:
                    found[kind].append(
                        {"relations": sorted({names[a], names[b]}), "share": round(float(share), 3)}
                    )
            telling[inverse] = first * count + second
        given = {
            split: _given_away(data, facts, telling)
            for split, facts in data.splits.items()
            if split != "train" and len(facts)
        }
        return found | {"given_away": given}
