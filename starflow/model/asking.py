"""Which kind of answer a query gets, by the roles that it gives."""

from dataclasses import replace

from starflow.arrays.blockwise import Array
from starflow.data.facts import ROLES
from starflow.data.names import as_names
from starflow.data.vectors import spelt
from starflow.errors import StarflowError
from starflow.model.answers import Answers
from starflow.model.item_answers import answer_items, answer_users
from starflow.model.link_answers import answer_links
from starflow.model.requests import Columns, Request, texts_of, top
from starflow.model.text_answers import answer_nodes, answer_texts


def answer(request: Request, given: Columns) -> list[tuple[Array, Answers]]:
    """For queries that all give the same roles: groups of their rows, each with its answers."""
    top(request.k)
    roles = set(given)
    if roles == {"vector"}:
        task = request.tasks.records(
            request.task, "read vectors", lambda s: s.tokenizer.tokens == "vector"
        ).name
        groups = [answer_texts(replace(request, task=task), texts_of(spelt(given["vector"])))]
    elif roles == {"text"}:
        groups = [answer_texts(request, texts_of(given["text"]))]
    elif request.documents is not None:
        raise StarflowError("documents are searched with a text; give `text` alone")
    elif roles in ({"items"}, {"items", "user"}):
        users = as_names(given["user"]) if "user" in roles else None
        groups = answer_items(request, given["items"], users)
    elif roles == {"node"}:
        groups = [answer_nodes(request, as_names(given["node"]).fill_null(""))]
    elif roles == {"user"}:
        groups = answer_users(request, given["user"])
    elif roles in ({"head"}, {"tail"}):
        need = "predict from one name alone: give two of head, relation and tail"
        fits = [lambda s: s.symmetric and not s.relations, lambda s: len(s.relations) <= 1]
        groups = answer_links(request, request.tasks.links(request.task, need, *fits).name, given)
    elif roles == {"head", "tail"}:
        task = request.tasks.links(request.task, "predict relations", lambda s: s.relations).name
        groups = answer_links(request, task, given)
    elif len(roles) == 2 and roles < set(ROLES):
        groups = answer_links(request, request.task, given)
    else:
        raise StarflowError(
            f"a query gives {', '.join(given) or 'nothing'}; give two of head, relation and "
            "tail; or text; or node; or user, items or both"
        )
    return [(rows, _likely(request, answers)) for rows, answers in groups]


def _likely(request: Request, answers: Answers) -> Answers:
    if request.threshold is None or not answers.places.size:
        return answers
    if answers.probabilities is None:
        raise StarflowError(
            "a threshold needs probabilities: labels trained with softmax, or reranked links"
        )
    return answers.best(request.k, answers.probabilities >= request.threshold)
