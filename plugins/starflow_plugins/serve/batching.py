"""Many predictions at once. Ranking like queries in one call costs far less than a call each."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from typing import Any

from pydantic_core import to_json

from starflow import Model, StarflowError
from starflow_plugins.serve.replies import Answer, Answers, Failure, answers_of

Arguments = dict[str, Any]  # of `Model.predict`
Result = Answers | Failure


def _alone(model: Model, query: Arguments, settings: Arguments) -> Result:
    try:
        return answers_of(model.predict(**query, **settings))
    except StarflowError as error:
        return {"error": str(error)}


def _together(model: Model, queries: list[Arguments], settings: Arguments) -> list[list[Any]]:
    """The answers to queries with the same roles; none for one that something is amiss with."""
    found: list[list[Any]] = [[] for _ in queries]
    blank = dict.fromkeys(Answer.__annotations__)
    with suppress(StarflowError):
        table = model.predict_many({r: [q[r] for q in queries] for r in queries[0]}, **settings)
        if "note" in table.column_names:
            table = table.filter(table["note"].is_null())
        rows = table.select([name for name in blank if name in table.column_names]).to_pylist()
        for query, row in zip(table["query"].to_pylist(), rows, strict=True):
            if row["name"] is not None:
                found[query].append(blank | row | {"label": row.get("label") or None})
    return found


def predict_all(model: Model, queries: list[Arguments], settings: Arguments) -> list[Result]:
    """A query that gets no answer with the others is asked again alone, to learn why."""
    alike, found = defaultdict(list), dict[int, list[Any]]()
    for place, query in enumerate(queries):
        alike[tuple(query)].append(place)
    for roles, places in alike.items():
        if roles and len(places) > 1:
            answers = _together(model, [queries[place] for place in places], settings)
            found.update(zip(places, answers, strict=True))
    return [
        {"answers": found[place]} if found.get(place) else _alone(model, query, settings)
        for place, query in enumerate(queries)
    ]


class Batcher:
    """The queries that arrive while one batch is ranked make up the next. No query waits for a
    batch to fill."""

    def __init__(self, model: Model) -> None:
        self._model, self._turn = model, asyncio.Lock()
        self._open: dict[bytes, tuple[list[Arguments], asyncio.Task[list[Result]]]] = {}

    async def predict(self, query: Arguments, settings: Arguments) -> Result:
        if (key := to_json(settings)) not in self._open:
            self._open[key] = [], asyncio.create_task(self._rank(key, settings))
        queries, batch = self._open[key]
        place = len(queries)
        queries.append(query)
        return (await asyncio.shield(batch))[place]

    async def _rank(self, key: bytes, settings: Arguments) -> list[Result]:
        async with self._turn:
            queries = self._open.pop(key)[0]
            return await asyncio.to_thread(predict_all, self._model, queries, settings)
