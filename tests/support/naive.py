"""Slow, plain references for the core, written from the formulas."""

import numpy as np

from starflow import core
from starflow.arrays.ragged import Ragged


def space_of(vectors, rows=None, features=None):
    table = core.zeros(*vectors.shape)
    table[:, : vectors.shape[1]] = vectors
    return core.EmbeddingTable(table, vectors.shape[1], rows or len(vectors), features)


def lists_of(lists, weights=None):
    flat = np.array([item for each in lists for item in each], np.int32)
    weights = weights and np.array([weight for each in weights for weight in each])
    return Ragged.of_sizes(np.array([len(each) for each in lists]), flat, weights)


def as_complex(x):
    x = np.append(x, np.zeros(len(x) % 2))
    return x[::2] + 1j * x[1::2]


def operate(operator, x, relation):
    if operator in ("add", "diagonal"):
        return x + relation if operator == "add" else x * relation
    turn = as_complex(relation) if operator == "complex" else as_complex(relation).conj()
    product = as_complex(x) * turn
    return np.column_stack([product.real, product.imag]).ravel()[: len(x)]


def factor(o, x, size):
    return 1 / np.linalg.norm(x) if o.similarity == "cosine" else max(size, 1) ** -o.power


def penalty(o, x):
    if o.regularizer == "l2":
        return o.regularization * np.sum(x**2)
    size = np.abs(as_complex(x) if o.operator in ("complex", "conjugate") else x)
    return o.regularization * np.sum(size**3)


def loss(o, truth, rivals):
    if o.loss == "softmax":
        return np.log(np.sum(np.exp(np.append(rivals, truth)))) - truth
    broken = [o.margin - truth + rival for rival in rivals if o.margin - truth + rival > 0]
    return np.mean(broken) if broken else 0.0


def objective(o, table, examples, candidates):
    """The summed loss of (bag, relation, answer, weight), each against all other candidates."""
    total = 0.0
    for bag, relation, answer, weight in examples:
        left = sum(w * table[row] for row, w in bag)
        query = operate(o.operator, left, table[relation])
        scale = factor(o, query, len(bag) + (o.operator == "add"))
        scores = {
            c: scale * factor(o, table[c], 1) * query @ table[c] / o.temperature for c in candidates
        }
        sized = left * scale if o.similarity == "dot" else left
        penalties = penalty(o, sized) + penalty(o, table[relation]) + penalty(o, table[answer])
        total += weight * (loss(o, scores.pop(answer), list(scores.values())) + penalties)
    return total


def rank(scores, answer, left_out=()):
    rivals = np.delete(scores, list({answer, *left_out}))
    return 1 + np.sum(rivals > scores[answer]) + np.sum(rivals == scores[answer]) / 2
