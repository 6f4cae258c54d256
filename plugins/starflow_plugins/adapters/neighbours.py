"""Bags that take in their neighbours' features, as in a simplified graph convolution (SGC)."""

from dataclasses import replace

import numpy as np

from starflow.api import Array, Ragged, run_starts

_KEPT = 512  # features of a node, unless a node came with more: a hub would soon have them all
_BLOCK = 2**22  # features gathered at a time


def summed(lists: Ragged) -> Ragged:
    """Each list with its repeats as one item, of their total weight."""
    keys = lists.owners.astype(np.int64) << 32 | lists.items
    order = np.argsort(keys, kind="stable")
    firsts = np.flatnonzero(run_starts(keys[order]))
    keys, weights = keys[order[firsts]], np.add.reduceat(lists.all_weights[order], firsts)
    return Ragged.of_sizes(np.bincount(keys >> 32, minlength=len(lists)), keys, weights)


def _scaled(lists: Ragged, factors: Array) -> Ragged:
    return replace(lists, weights=(lists.all_weights * factors).astype(np.float32))


def _unit(lists: Ragged) -> Ragged:
    lengths = np.sqrt(np.bincount(lists.owners, lists.all_weights**2, len(lists)))
    return _scaled(lists, 1 / lengths.clip(min=1e-30)[lists.owners])


def _heaviest(lists: Ragged, most: int) -> Ragged:
    wanted = np.ones(len(lists.items), bool)
    for long in np.flatnonzero(lists.sizes > most):
        first, end = lists.offsets[long : long + 2]
        wanted[first + np.argpartition(np.abs(lists.all_weights[first:end]), -most)[:-most]] = False
    return lists.keep(wanted)


def _hop(neighbours: Ragged, bags: Ragged, most: int) -> Ragged:
    blocks = np.cumsum(neighbours.sums(bags.sizes[neighbours.items])) // _BLOCK
    parts = np.split(np.arange(len(bags)), np.flatnonzero(np.diff(blocks)) + 1)
    return Ragged.stacked([_heaviest(summed(neighbours.take(p).expand(bags)), most) for p in parts])


def propagated(bags: Ragged, heads: Array, tails: Array, hops: int) -> Ragged:
    """Each node's bag, at unit length, after so many rounds of averaging with its neighbours'.
    Edges count once and both ways round, and a neighbour less the more neighbours it has."""
    nodes = np.arange(len(bags))
    ends = np.concatenate([heads, tails, nodes]), np.concatenate([tails, heads, nodes])
    neighbours = replace(summed(Ragged.grouped(ends[0], len(bags), ends[1])), weights=None)
    degrees = neighbours.sizes[neighbours.owners] * neighbours.sizes[neighbours.items]
    neighbours = _scaled(neighbours, degrees**-0.5)
    bags = _unit(summed(bags))
    most = max(_KEPT, bags.sizes.max())
    for _ in range(hops):
        bags = _hop(neighbours, bags, most)
    return _unit(bags)
