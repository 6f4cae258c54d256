"""The page, in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import planted
import starflow
from starflow_plugins.serve.decisions import Decisions

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
    if program is None:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser, serve):
    """Opens a server's page, which must raise no error and load nothing from elsewhere."""
    page, problems = browser.new_page(viewport={"width": 360, "height": 700}), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda r: "//127.0.0.1:" in r.url or problems.append(r.url))

    def visit(*given, **options):
        page.goto(str(serve(*given, **options).base_url))
        return page

    yield visit
    page.close()
    assert problems == []


def test_the_next_run_honours_verdicts_made_in_the_browser(visit, graph_run, facts, tmp_path):
    decisions = Decisions(tmp_path / "decisions.jsonl")
    page = visit(graph_run, decisions=decisions.path)
    cards, pressed = page.locator("#facts > li"), page.locator("[aria-pressed=true]")
    expect(cards.first).to_be_focused()
    expect(cards.first.locator(".path").first).to_be_visible()
    expect(page.locator("#floor")).to_be_visible()
    for key in "araju":
        page.keyboard.press(key)
    expect(cards.nth(2)).to_be_focused()
    cards.nth(4).get_by_text("Reject").click()
    expect(cards.nth(4).get_by_text("Reject")).to_have_attribute("aria-pressed", "true")
    listed = [tuple(cards.nth(i).locator("> span bdi").all_inner_texts()) for i in (0, 1, 4)]
    assert decisions.read() == dict(zip(listed, ["accepted", "rejected", "rejected"], strict=True))
    page.reload()
    expect(pressed).to_have_text(["Accept", "Reject", "Reject"])

    model = starflow.train("triples", facts, decisions=decisions.path, **planted.QUICK)
    for (head, relation, tail), is_learned in zip(listed, [True, False, False], strict=True):
        assert tail not in [each.name for each in model.predict(head=head, relation=relation)]
        known = model.predict(head=head, relation=relation, keep_known=True)
        assert (tail in [each.name for each in known if each.probability == 1]) == is_learned


def test_an_entity_is_found_and_its_name_stays_text(visit, graph_run, facts):
    page = visit(graph_run)
    page.fill("#find", "ONERROR")
    page.keyboard.press("Enter")
    about = [fact for fact in facts if fact[2].startswith("<img")]
    expect(page.locator("#title")).to_have_text(about[0][2])
    expect(page.locator("#known li")).to_have_count(len(about))
    assert sorted(page.locator("#known li").all_inner_texts()) == sorted(map(" ".join, about))
    expect(page.locator("#facts > li").first).to_contain_text(about[0][2])
    assert (page.locator("img").count(), page.title()) == (0, "starflow")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_verdict_that_is_not_saved_is_not_shown(visit, graph_run, write, tmp_path):
    write("mine.csv", "head,relation,tail,decision,why\na,r,b,accepted,seen it\n")
    page = visit(graph_run, decisions=tmp_path / "mine.csv")
    page.get_by_role("button", name="Accept").first.click()
    expect(page.locator("#problem")).to_contain_text("would be lost")
    assert page.locator("[aria-pressed=true]").count() == 0


def test_other_models_get_a_box_for_queries(visit, text_run, ratings_run):
    page = visit(text_run, "a-secret-of-some-length")
    page.fill("#token", "a-secret-of-some-length")
    page.keyboard.press("Enter")
    page.fill("#query", "t2w1 t2w5")
    page.get_by_role("button", name="Ask").click()
    expect(page.locator("#answers li").first).to_contain_text("topic2")

    visit(ratings_run).fill("#query", "u1")
    page.get_by_role("button", name="Ask").click()
    best = starflow.load(ratings_run).predict(user="u1")
    expect(page.locator("#answers bdi")).to_have_text([each.name for each in best])
