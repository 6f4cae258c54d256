"""Small data with a structure that any working model finds."""

import numpy as np

QUICK = {"dim": 32, "epochs": 20, "regularization": 0.005}


def graph(people=120, towns=12, seed=0):
    """People live in a town, work at its firm, speak its language and know their neighbours."""
    random, facts = np.random.default_rng(seed), []
    for i in range(people):
        town = i % towns
        facts += [
            (f"person{i}", "lives_in", f"town{town}"),
            (f"person{i}", "works_at", f"firm{town}"),
            (f"person{i}", "speaks", f"language{town % 4}"),
        ]
        others = [j for j in range(town, people, towns) if j != i]
        facts += [(f"person{i}", "knows", f"person{j}") for j in random.permutation(others)[:6]]
    return facts


def birthplaces(people=3000, towns=60, seed=0):
    """Four in five people live where they were born."""
    random, facts = np.random.default_rng(seed), []
    for i in range(people):
        born = random.integers(towns)
        home = born if random.random() < 0.8 else random.integers(towns)
        facts += [
            (f"person{i}", "born_in", f"town{born}"),
            (f"person{i}", "lives_in", f"town{home}"),
        ]
    return facts


def noise(count=1500, entities=150, seed=0):
    """Triples with nothing to learn, so that any good figure is a leak."""
    drawn = np.random.default_rng(seed).integers([entities, 3, entities], size=(count, 3))
    return sorted({(f"e{h}", f"r{r}", f"e{t}") for h, r, t in drawn if h != t})


def texts(count=300, topics=4, seed=0):
    """(text, label): a few words of the label's topic among common ones."""
    random, rows = np.random.default_rng(seed), []
    for i in range(count):
        words = [f"t{i % topics}w{w}" for w in random.integers(12, size=4)]
        words += [f"common{w}" for w in random.integers(20, size=4)]
        rows.append((" ".join(random.permutation(words)), f"topic{i % topics}"))
    return rows


def ratings(users=80, tastes=4, seed=0):
    """(user, item, stars): each user loves 8 of the 12 items of a taste, and dislikes one other."""
    random, rows = np.random.default_rng(seed), []
    for i in range(users):
        rows += [(f"u{i}", f"i{i % tastes}.{j}", 5) for j in random.permutation(12)[:8]]
        rows.append((f"u{i}", f"i{(i + 1) % tastes}.{i % 12}", 2))
    return rows


def edges(groups=6, size=12, seed=0):
    """Dense groups, with no edge between them."""
    random = np.random.default_rng(seed)
    pairs = [(g, i, j) for g in range(groups) for i in range(size) for j in range(i)]
    return [(f"n{g}.{i}", f"n{g}.{j}") for g, i, j in pairs if random.random() < 0.6]


def table(rows, separator="\t"):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)
