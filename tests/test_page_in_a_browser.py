"""The attention page, as Chromium shows and prints it."""

import re
import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

from hf_mcqa import Question
from hf_mcqa.explain import run_explain
from hf_mcqa.inference import PredictOptions

from tiny import cloze_questions, mixed_questions

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on PATH")

MARKUP = "</script><img src=x onerror=document.title='changed'> <b>{{ 1 }}</b> ___ ."
QUESTIONS = [Question(MARKUP, ["<i>a</i>", "b"], 0), Question(f"{'Long' * 30} ___ .", ["a", "b"]), *cloze_questions(60)]
#: Each card's shades, or none where it is not painted.
SHADES = (
    "[...cards].map((card) => [...card.article.querySelectorAll('.word')].map((word) => word.style.backgroundColor))"
)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(scope="module")
def file(tiny, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "page.html"
    questions = [replace(question, columns={"topic": "<u>x</u>"}) for question in QUESTIONS]
    run_explain(tiny(), questions, path, group_by=["topic"])
    return path


@pytest.fixture
def page(browser, file):
    page, seen = browser.new_page(), []
    page.on("pageerror", seen.append)
    page.on("request", lambda request: request.url.startswith("file:") or seen.append(request.url))
    page.goto(file.as_uri())
    yield page
    page.close()
    assert not seen


def test_users_text_stays_text_and_each_control_changes_the_shading(page):
    first = page.locator("article").first
    expect(first.locator(".stem")).to_have_text(MARKUP)
    expect(page.locator("#summary")).to_contain_text("<u>x</u>")
    expect(page.locator("img, i, u")).to_have_count(0)
    expect(page.locator("#layer")).to_have_value("2")
    expect(page.locator("#kind option:checked")).to_have_text("norm-weighted")
    expect(first.locator(".row")).to_have_count(1)
    shadings = {first.inner_html()}
    for control, value in (("#layer", "0"), ("#head", "1"), ("#kind", "0"), ("#head", "all")):
        page.select_option(control, value)
        shadings.add(first.inner_html())
    assert len(shadings) == 5
    expect(first.locator(".row")).to_have_count(2)


def test_printing_gives_every_row_in_the_layer_that_is_chosen_now(page):
    assert not all(page.evaluate(SHADES))
    page.pdf()
    before = page.evaluate(SHADES)
    page.select_option("#layer", "0")
    page.pdf()
    after = page.evaluate(SHADES)
    assert all(old and new and old != new for old, new in zip(before, after, strict=True))
    assert page.evaluate("getComputedStyle(document.querySelector('.word')).printColorAdjust") == "exact"


def test_a_filter_survives_back(page, tmp_path):
    page.check("#wrong")
    wrong = page.locator("article:visible").count()
    assert 0 < wrong == page.locator("article.wrong").count()
    page.fill("#search", page.locator("article.wrong .stem").last.text_content().upper())
    page.select_option("#layer", "0")
    found = page.locator("article:visible").count()
    assert 0 < found < wrong
    (tmp_path / "other.html").write_text("Elsewhere")
    page.goto((tmp_path / "other.html").as_uri())
    page.go_back()
    expect(page.locator("article:visible")).to_have_count(found)
    expect(page.locator("#layer")).to_have_value("0")


def test_it_fits_a_phone_and_a_tap_gives_a_words_figure(page):
    page.set_viewport_size({"width": 360, "height": 640})
    page.select_option("#head", "all")
    word = page.locator("article").nth(1).locator(".word").first
    word.click()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.evaluate("cards.every(({ article }) => article.scrollWidth <= article.clientWidth)")
    assert re.search(r"\d%", word.evaluate("(word) => getComputedStyle(word, '::after').content"))


def test_hidden_answers_give_nothing_away_until_asked(page):
    page.check("#hide")
    card = page.locator("article").nth(2)
    assert not re.search("%|✓|right|wrong", card.inner_text())
    looks = "(all) => all.map(getComputedStyle).map((s) => s.fontWeight + s.borderColor + s.backgroundImage)"
    assert len(set(card.locator(".choice").evaluate_all(looks))) == 1
    card.get_by_role("button").click()
    assert "✓" in card.inner_text()
    assert "✓" not in page.locator("article").nth(3).inner_text()


def test_in_a_notebook_the_chosen_and_the_right_choice_are_named_and_share_a_scale(page, tiny):
    shown = run_explain(tiny("gpt2"), mixed_questions(), options=PredictOptions(dtype="float32"))
    page.set_content(shown._repr_html_())
    frame = page.frame_locator("iframe")
    frame.locator("#wrong").check()
    card = frame.locator("article.wrong").first
    expect(card.locator(".role")).to_have_text([re.compile("^model's choice: "), re.compile("^right answer: ")])
    shades = card.locator(".word").evaluate_all("(all) => all.map((word) => word.style.backgroundColor)")
    assert sum(shade.endswith(", 0.8)") for shade in shades) == 1
