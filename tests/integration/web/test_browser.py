import shutil
from pathlib import Path

import pytest
lazy from playwright.sync_api import sync_playwright

from tests.support.web_server import MARKUP_TABLE_NAME, SCRIPT_TAG

CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
DISABLED_FEATURES = ["gpu", "quic", "background-networking", "component-update", "sync"]

pytestmark = pytest.mark.skipif(not CHROMIUM_PATH, reason="requires Chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    flags = ["--no-first-run", *(f"--disable-{feature}" for feature in DISABLED_FEATURES)]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=flags)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """A page that must log no error, open no dialog and send no request to another host."""
    page, violations = browser.new_page(), []
    page.set_default_timeout(90_000)
    page.on("console", lambda message: violations.append(message.text))
    page.on("pageerror", violations.append)
    page.on("dialog", lambda dialog: (violations.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or violations.append(request.url))
    yield page
    page.close()
    assert violations == []


def open_link_by_keyboard(page, text):
    """Press Tab until the link with `text` has the focus, then press Enter."""
    for _ in range(60):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.closest('a')?.textContent") == text:
            with page.expect_navigation():
                page.keyboard.press("Enter")
            return
    pytest.fail(f"Tab does not reach {text!r}")


def test_keyboard_navigation_from_search_to_table_to_query_results(page, demo_server, demo_farm):
    table = demo_farm.search("customers").query("kind == 'table'")["name"].iloc[0]
    page.goto(demo_server.url)
    page.keyboard.press("/")
    page.keyboard.type("customers")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    open_link_by_keyboard(page, table)
    assert page.inner_text("h1") == table
    open_link_by_keyboard(page, "Query columns")
    page.get_by_label("SPARQL query").focus()
    with page.expect_navigation():
        page.keyboard.press("Control+Enter")
    columns = demo_farm.get_columns(table)["column"]
    assert page.inner_text("#results") == f"{len(columns)} rows"
    assert set(columns) <= set(page.locator(".results td").all_inner_texts())
    with page.expect_navigation():
        page.locator(".results a").first.click()
    assert page.inner_text("h1") == table


def test_join_diagram_highlights_edges_and_links_to_tables(page, server):
    page.goto(f"{server.url}/dataset?name=shop")
    node = page.locator(".diagram a", has_text="customers.csv")
    node.focus()
    assert page.locator(".edge.highlighted").count() == 1
    with page.expect_navigation():
        node.click()
    assert page.inner_text("h1") == "shop/customers.csv"


def test_markup_and_formulas_are_escaped_in_pages_and_downloads(page, server):
    page.goto(f"{server.url}/tables")
    page.get_by_role("link", name=MARKUP_TABLE_NAME).click()
    page.get_by_role("rowheader", name=SCRIPT_TAG).first.wait_for()
    page.get_by_role("link", name="Query columns").click()
    editor = page.get_by_label("SPARQL query")
    editor.fill(f"{editor.input_value()}\n# {'too long for a URL ' * 4000}")
    with page.expect_navigation():
        page.get_by_role("button", name="Run").click()
    assert {SCRIPT_TAG, "=1+1"} <= set(page.locator(".results td").all_inner_texts())
    with page.expect_download() as download:
        page.get_by_role("button", name="Download for a spreadsheet").click()
    assert ",'=1+1," in Path(download.value.path()).read_text("utf-8-sig")


def test_code_is_not_wrapped_on_a_narrow_viewport(page, demo_server):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{demo_server.url}/pipeline?name=returns.ipynb")
    assert page.locator(".code pre", has_text="import pandas as pd").bounding_box()["height"] < 30
    assert page.evaluate("document.documentElement.scrollWidth") == 390
