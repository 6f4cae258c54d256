"""Walks, rules and features of a small graph, from their definitions."""

import math
from collections import defaultdict

import numpy as np


class NaiveGraph:
    def __init__(self, links, reverse, steps):
        self.links, self.reverse, self.steps = set(links), reverse, steps
        self.out = defaultdict(lambda: defaultdict(list))
        for head, relation, tail in sorted(self.links):
            self.out[head][relation].append(tail)

    def tails(self, head, relation):
        return self.out[head].get(relation, [])

    def attributes(self, entity):
        return [(r, tail) for r, tails in self.out[entity].items() for tail in tails]

    def holders(self, attribute):
        return self.tails(attribute[1], self.reverse[attribute[0]])

    def walks(self, start):
        """{sequence: {end: (chance, share, walks)}}. Each walk is listed, up to three steps;
        after that, those with the same sequence and end go on as one."""
        found, last = defaultdict(dict), [((), start, np.ones(3), set(), set())]
        for step in range(1, self.steps + 1):
            last = [
                ((*sequence, r), t, n / [len(ts), len(ts) * len(self.out[at]), 1], {at}, via or {t})
                for sequence, at, n, before, via in last
                for r, ts in self.out[at].items()
                for t in ts
                if t not in (start, at) and {t} not in (before, via)
            ]
            sources = defaultdict(lambda: (set(), set()))
            for sequence, at, numbers, before, via in last:
                found[sequence][at] = found[sequence].get(at, 0) + numbers
                sources[sequence, at][0].update(before)
                sources[sequence, at][1].update(via)
            if step == 2:
                last = [(*walk[:4], sources[walk[:2]][1]) for walk in last]
            if step >= 3:
                last = [(s, at, found[s][at], *sets) for (s, at), sets in sources.items()]
        return found

    def rules(self):
        """{(relation, sequence): [pairs, facts, their chances, the facts' chances]}"""
        counts = defaultdict(lambda: np.zeros(4))
        for head in list(self.out):
            for sequence, ends in self.walks(head).items():
                for relation in self.out[head]:
                    for tail, (chance, *_) in ends.items():
                        hit = (head, relation, tail) in self.links and sequence != (relation,)
                        counts[relation, sequence] += [1, hit, chance, hit * chance]
        return {rule: count for rule, count in counts.items() if count[1] >= 2}

    def path_features(self, rules, head, relation, tail):
        f, by_length = defaultdict(float), defaultdict(list)
        for sequence, ends in self.walks(head).items():
            if tail in ends and sequence != (relation,):
                (chance, share, walks), length = ends[tail], min(len(sequence), 4)
                f[f"share_{length}"] += share
                f[f"walks_{length}"] += walks
                f["nearness"] = max(f["nearness"], 1 / len(sequence))
                if (count := rules.get((relation, sequence))) is not None:
                    confidence = count[1] / (count[0] + 5)
                    weighted = count[3] / (count[2] + 1) * chance
                    by_length[length].append(confidence)
                    f["rules"] += 1
                    f["weighted_sum"] += weighted
                    f["weighted_best"] = max(f["weighted_best"], weighted)
                    f["rule_walks"] += confidence**2 * walks
        for length, confidences in by_length.items():
            f[f"rule_{length}"], f[f"second_rule_{length}"] = _best_two(confidences)
        f["any_rule"] = 1 - math.prod(1 - c for each in by_length.values() for c in each)
        return f

    def neighbor_features(self, head, relation, tail):
        answers, holders = self.tails(head, relation), self.holders((relation, tail))
        ours, theirs = self.attributes(head), self.attributes(tail)
        rarity = {a: len(self.holders(a)) ** -0.5 for a in ours + theirs}
        likeness = [
            sum(rarity[a] for a in ours if a in self.attributes(x)) / len(self.attributes(x)) ** 0.5
            for x in holders
        ]
        by_head, typical = {}, []
        for attribute in ours:
            others = [x for x in self.holders(attribute) if x != head]
            answered = sum(bool(self.tails(x, relation)) for x in others)
            by_head[attribute] = sum(x in holders for x in others) / (answered + 2)
            typical.append(answered / (len(others) + 1))
        shared = {a: sum(x in answers for x in self.holders(a)) for a in theirs}
        by_tail = [count / (len(self.holders(a)) + 2) for a, count in shared.items()]
        f = {
            "likeness_sum": sum(likeness),
            "likeness_mean": sum(likeness) / max(len(holders), 1),
            "likeness_best": max(likeness, default=0),
            "head_attribute_rare": sum(share * rarity[a] for a, share in by_head.items()),
            "typical": np.mean(typical),
            "best_typical": max(typical),
            "tail_attribute_rare": sum(n * rarity[a] for a, n in shared.items())
            / max(len(answers), 1),
            "tail_attribute_common": max(shared.values()) / (len(answers) + 2),
            "head_degree": len(ours),
            "tail_degree": len(theirs),
            "tail_relations": len(self.out[tail]),
            "head_answers": len(answers),
            "tail_answers": len(holders),
        }
        for end, shares in (("head", list(by_head.values())), ("tail", by_tail)):
            f[f"{end}_attribute"], f[f"second_{end}_attribute"] = _best_two(shares)
            f[f"{end}_attribute_mean"] = np.mean(shares)
            f[f"{end}_attributes"] = np.count_nonzero(shares)
        for name, each in (("fan_out", relation), ("fan_in", self.reverse[relation])):
            f[name] = np.mean([len(out[each]) for out in self.out.values() if each in out])
        return f | {"relation_size": sum(link[1] == relation for link in self.links)}

    def vector_features(self, vectors, forward, backward, head, relation, tail):
        units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        answers, holders = self.tails(head, relation), self.holders((relation, tail))
        f = {"head_cosine": units[head] @ units[tail]}
        for name, over, query in (("score", "", forward), ("backward", "backward_", backward)):
            f[name] = query @ vectors[tail]
            f[f"{over}over_answers"] = f[name] - np.mean(vectors[answers] @ query) if answers else 0
        for name, others, end in (("answer", answers, tail), ("holder", holders, head)):
            cosines = units[others] @ units[end]
            f[f"{name}_cosine"] = cosines.mean() if others else 0
            f[f"best_{name}_cosine"] = cosines.max(initial=0)
        return f | {"log_probability": f["score"]}


def _best_two(values):
    return sorted([*values, 0, 0], reverse=True)[:2]
