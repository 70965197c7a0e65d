from contextlib import contextmanager

from bookshop_local import packages

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def signed_in_tab(airflow):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=packages.program("chromium"), args=QUIET)
        tab = chromium.new_context(viewport={"width": 1360, "height": 760}).new_page()
        tab.set_default_timeout(60_000)
        tab.goto(airflow.url)
        airflow.sign_in(tab)
        tab.get_by_role("link", name="Dags").first.wait_for()
        yield tab
