"""Prints the demo's graph: how pieces move on a chess board, less three knight moves."""

from itertools import product

SQUARES = {f"{'abcdefgh'[x]}{y + 1}": (x, y) for x, y in product(range(8), repeat=2)}
MOVES = {
    "knight_to": lambda across, up: {abs(across), abs(up)} == {1, 2},
    "king_to": lambda across, up: max(abs(across), abs(up)) == 1,
    "bishop_to": lambda across, up: abs(across) == abs(up),
    "rook_to": lambda across, up: across * up == 0,
}
LEFT_OUT = [{"e4", "f6"}, {"e4", "c3"}, {"e4", "g5"}]

print("head", "relation", "tail", sep="\t")
for (start, (x, y)), (end, (u, v)) in product(SQUARES.items(), repeat=2):
    for move, fits in MOVES.items():
        if start != end and fits(u - x, v - y) and {start, end} not in LEFT_OUT:
            print(start, move, end, sep="\t")
