from contextlib import contextmanager

import pytest

from bookshop_local import packages

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def chromium():
    """One window for many tests, as Airflow's UI is slow to load until its scripts are in the cache."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=packages.program("chromium"), args=[*QUIET, "--disable-gpu"]
        )
        window = browser.new_context(viewport={"width": 1360, "height": 760}, reduced_motion="reduce")
        window.set_default_timeout(60_000)
        yield window


@contextmanager
def signed_in_tab(window, airflow):
    with window.new_page() as tab:
        if not window.cookies(airflow.url):
            tab.goto(airflow.url)
            airflow.sign_in(tab)
            tab.get_by_role("link", name="Dags").first.wait_for()
        yield tab


@pytest.fixture(scope="package")
def window():
    with chromium() as opened:
        yield opened


@pytest.fixture
def browser(airflow, window):
    with signed_in_tab(window, airflow) as tab:
        yield tab
