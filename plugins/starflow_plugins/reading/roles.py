"""Which column has which role: as the user says, a dialect, the header, or the values."""

import json
import re
from collections.abc import Mapping, Sequence
from itertools import chain, combinations

from starflow import StarflowError
from starflow.api import ROLES, did_you_mean, unknown
from starflow_plugins.reading import dialects
from starflow_plugins.reading.dialects import Dialect
from starflow_plugins.reading.schema import Columns, Row, TableOptions, TableSchema, plain
from starflow_plugins.reading.values import DATE, NUMERIC, all_are

Roles = dict[str, list[int]]  # the role `_` holds the columns that are to be passed over
Chosen = Mapping[str, list[str]]
# Headings that often mean something else: a fact's provenance, its period, a relation's name.
DOUBTFUL = re.compile(r"source|start|end|from|to|left|right|type|link|edge|property|.")
_INDEX = ("index", "unnamed0", "indexlevel0")  # what pandas calls row numbers that it saved


def chosen_by(options: TableOptions, schema: TableSchema) -> dict[str, list[str]]:
    """The columns that the user gave for each role."""
    columns = options.columns or {}
    if isinstance(columns, list):
        if set(schema.required) <= set(columns) <= {*schema.aliases, "_"}:
            return {r: [str(i + 1) for i, c in enumerate(columns) if c == r] for r in columns}
        if len(columns) > len(schema.aliases):
            raise StarflowError(f"`columns` lists more than the roles {', '.join(schema.aliases)}")
        return {role: [name] for role, name in zip(schema.aliases, columns, strict=False)}
    for role, names in columns.items():
        if role not in schema.aliases:
            raise unknown("role in `columns`", role, schema.aliases)
        if len(names) != 1 and role not in schema.prose:
            raise StarflowError(f"`columns` must give {role} one column")
    return dict(columns)


def dialect_of(header: Row, columns: Columns, schema: TableSchema) -> Dialect | None:
    return dialects.by_header(header, columns, next(iter(schema.aliases)))


def _free(roles: Roles, columns: Sequence[int]) -> list[int]:
    taken = set(chain(*roles.values()))
    return [i for i in columns if i not in taken]


def named(header: Row, columns: Columns, schema: TableSchema, chosen: Chosen) -> Roles:
    """The roles that the user and this header place. `columns` may be empty."""
    roles: Roles = {}
    words, every = list(map(plain, header)), range(len(header))
    for role, names in chosen.items():
        if all(map(str.isdecimal, names)):
            roles[role] = [int(name) - 1 for name in names]
        elif all(name in header or plain(name) in words for name in names):
            roles[role] = [header.index(n) if n in header else words.index(plain(n)) for n in names]
    if dialect := dialect_of(header, columns, schema):
        for role, i in dialect.columns(header):
            if role not in chosen and _free(roles, [i]):
                roles.setdefault(role if role in schema.aliases else "_", []).append(i)
    for role in (role for role in schema.aliases if role not in roles and role not in chosen):
        found = sorted(
            (rank, i)
            for i in _free(roles, every)
            if (rank := schema.rank(role, header[i])) is not None
            and (role not in schema.holds or not columns or all_are(schema.holds[role], columns[i]))
        )
        if found:
            roles[role] = sorted(i for _, i in found) if role in schema.prose[:1] else [found[0][1]]
    return roles


def spelt(roles: Roles, header: Row | None, width: int) -> str:
    """The option that gives these roles, ready to paste."""
    if not header:
        order = {i: role for role, places in roles.items() for i in places}
        return f"`columns: [{', '.join(order.get(i, '_') for i in range(width))}]`"

    def column(i: int) -> str:
        name = header[i]
        if not name or name.isdecimal() or header.count(name) > 1:
            return str(i + 1)
        is_word = re.fullmatch(r"(?i)(?!(y|n|yes|no|on|off|true|false|null)$)[a-z]\w*", name)
        return name if is_word else json.dumps(name, ensure_ascii=False)

    parts = [
        f"{role}: {column(at[0]) if len(at) == 1 else '[' + ', '.join(map(column, at)) + ']'}"
        for role, at in roles.items()
        if role != "_"
    ]
    return f"`columns: {{{', '.join(parts)}}}`"


def _placed(order: Sequence[str], places: Sequence[int]) -> Roles:
    roles: Roles = {}
    for role, i in zip(order, places, strict=False):
        roles.setdefault(role, []).append(i)
    return roles


def _doubts(header: Row, columns: Columns, roles: Roles, schema: TableSchema) -> dict[str, str]:
    """The required roles that the header allows a second reading of, each with the reason."""
    free = [i for i in _free(roles, range(len(header))) if plain(header[i]) not in ("", "id")]
    doubts = {}
    for role in (r for r in schema.required if r in roles and r not in schema.prose[:1]):
        at = roles[role][0]
        rank = schema.rank(role, header[at]) or 0
        for i in (i for i in free if rank > 1 and not schema.rest):
            rival = schema.rank(role, header[i])
            if rival and rival // 2 != rank // 2 and not DOUBTFUL.fullmatch(plain(header[i])):
                doubts[role] = f"both {header[at]} and {header[i]} could be the {role}"
        if role in ("head", "tail") and DOUBTFUL.fullmatch(plain(header[at])):
            if len(free) > 1 and all_are(rf"(1[5-9]|20)\d\d|{DATE}", columns[at]):
                why = f"{header[at]} could be the {role}, but it holds times"
                doubts |= {end: why for end in ("head", "tail") if end in roles}
            elif role == "head" and free and free[0] < roles.get("tail", [0])[0] < at:
                doubts[role] = f"both {header[free[0]]} and {header[at]} could be the head"
    return doubts


def _pairs(header: Row, places: Sequence[int]) -> list[tuple[int, int]]:
    """The columns named like protein1 and protein2, gene_a and gene_b, or x_id and y_id."""
    twins = re.compile(r"(.+)1 \1[2]|(.+)a \2b|x(.+) y\3")
    pairs = combinations(places, 2)
    return [(a, b) for a, b in pairs if twins.fullmatch(f"{plain(header[a])} {plain(header[b])}")]


def _offered(
    header: Row, columns: Columns, roles: Roles, schema: TableSchema
) -> tuple[Roles, bool]:
    """The likeliest columns for the required roles that are missing, and whether no others fit."""
    missing = [role for role in schema.required if role not in roles]
    free = _free(roles, [i for i, heading in enumerate(header) if heading])
    unkeyed = [i for i in free if plain(header[i]) not in ("id", *_INDEX)]
    free = unkeyed if len(unkeyed) >= len(missing) else free
    if schema.rest or len(free) < len(missing):
        return _placed(missing, free), True
    if len(free) == len(missing):  # what is left over may yet be no relation, such as a year
        offer = _placed(missing, free)
        if missing == list(ROLES):
            order, sure = schema.guessed([columns[i] for i in free])
            return _placed(order, free), sure
        return offer, not any(
            all_are(f"{NUMERIC}|{DATE}", columns[i]) for i in offer.get("relation", ())
        )
    if missing == ["head", "tail"] and (pairs := _pairs(header, free)):
        return _placed(missing, pairs[0]), len(pairs) == 1
    places = sorted([*free, *chain(*(roles.get(role, ()) for role in schema.required))])
    guess = _placed(schema.guessed([columns[i] for i in places]).roles, places)
    offer = {r: at for r in missing if (at := [i for i in guess.get(r, ()) if i in free])}
    return offer | _placed([r for r in missing if r not in offer], _free(offer, free)), False


def _by_header(header: Row, columns: Columns, schema: TableSchema, chosen: Chosen) -> Roles:
    roles, dialect = named(header, columns, schema, chosen), dialect_of(header, columns, schema)
    doubts = {} if dialect else _doubts(header, columns, roles, schema)
    doubts = {role: why for role, why in doubts.items() if role not in chosen}
    for role in doubts:
        if DOUBTFUL.fullmatch(plain(header[roles[role][0]])):
            roles.setdefault("_", []).extend(roles.pop(role))
    missing = [role for role in schema.required if role not in roles]
    offer, sure = _offered(header, columns, roles, schema) if missing else ({}, True)
    roles |= offer
    seen = f"the columns {', '.join(filter(None, header)):.300}"
    if lacking := [role for role in missing if role not in roles]:
        hint = "; edges without a relation are read by `graph`" * (lacking == ["relation"])
        raise StarflowError(f"there is no {' and no '.join(lacking)} among {seen}{hint}")
    if doubts or not sure or (missing and dialect):
        why = next(iter(doubts.values()), f"cannot tell the {' and '.join(missing)} among {seen}")
        ordered = {role: roles[role] for role in schema.aliases if role in roles}
        raise StarflowError(f"{why}; set {spelt(ordered, header, 0)}, or other columns")
    rest = _free(roles, [i for i, name in enumerate(header) if name and plain(name) not in _INDEX])
    if schema.rest and rest and chosen.keys() <= set(schema.required):
        roles[schema.rest] = sorted([*roles.get(schema.rest, []), *rest])
    return roles


def _by_values(columns: Columns, schema: TableSchema, chosen: Chosen) -> Roles:
    roles = named([], [], schema, chosen)
    if roles and roles.keys() >= set(schema.required):
        return roles
    used = [i for i, column in enumerate(columns) if any(column)]
    if len(used) < len(schema.required):
        used = list(range(len(columns)))
    if len(used) < len(schema.required):
        hint = "; edges without a relation are read by `graph`" * ("relation" in schema.required)
        raise StarflowError(
            f"expected {len(schema.required)} fields ({', '.join(schema.required)}), found "
            f"{len(used)}; if there are more, set `separator`{hint}"
        )
    guess = schema.guessed([columns[i] for i in used])
    roles = _placed(guess.roles, used)
    if chosen or not guess.sure:
        raise StarflowError(
            f"cannot be sure of the roles of {len(used)} columns without a header; set "
            f"{spelt(roles, None, len(columns))}, or another order"
        )
    return roles


def find_roles(
    header: Row | None,
    columns: Columns,
    schema: TableSchema,
    options: TableOptions,
    order: Sequence[str] = (),
) -> Roles:
    """Each role's columns. `order` is a dialect's, for a table below its banner."""
    chosen = chosen_by(options, schema)
    given = named(header or [], [], schema, chosen) if chosen else {}
    for role, names in chosen.items():
        if role not in given or not all(0 <= i < len(columns) for i in given[role]):
            near = did_you_mean(names[0], header or ()) or f"; there are {len(columns)} columns"
            raise StarflowError(f"there is no column {' or '.join(map(repr, names))}{near}")
    stated = [next((r for r in each.split() if r in schema.aliases), "_") for each in order]
    roles = _placed(stated, range(len(columns)))
    if header:
        roles = _by_header(header, columns, schema, chosen)
    elif chosen or not roles or not roles.keys() >= set(schema.required):
        roles = _by_values(columns, schema, chosen)
    return {role: roles[role] for role in schema.aliases if roles.get(role)}
