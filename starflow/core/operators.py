"""How a relation acts on a head. Each has a forward and a backward case in kernel/score.h."""

from typing import NamedTuple


class Operator(NamedTuple):
    identity: tuple[float, ...]  # the relation that changes nothing, as a pattern to repeat
    extra_size: int  # how many names the relation adds to the size of the head's bag
    transpose: str  # moves the relation to the tail's side of the dot product
    # The relation loss writes the same score as a dot product with the relation: one end is the
    # `input`, and the other acts on it by `adjoint`. Without one, the other end drops out.
    input: str
    adjoint: str | None


OPERATORS = {
    "add": Operator((0,), 1, "add", "tail", None),
    "diagonal": Operator((1,), 0, "diagonal", "tail", "diagonal"),
    "complex": Operator((1, 0), 0, "conjugate", "tail", "conjugate"),
    "conjugate": Operator((1, 0), 0, "complex", "head", "conjugate"),
}
