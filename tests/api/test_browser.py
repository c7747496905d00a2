"""Each view in headless Chromium, behind a proxy that puts the site under a prefix."""

import contextlib
import re

import httpx
import pytest
from selenium.webdriver import ActionChains, Keys

from tests.conftest import missing
from tests.support import site
from tests.support.browser import DESKTOP, PHONE, chromium, emulate, programs
from tests.support.building import DAY, T0, Bytes, Ledgers, encode, reading, run_ingest
from tests.support.processes import wait_until
from tests.support.servers import Proxy
from tests.support.serving import served

pytestmark = pytest.mark.slow
PREFIX = b"/some/prefix"
FOREIGN = """return [...document.querySelectorAll("*")].filter(one =>
    one.matches("script:not([src^='static/']), main img, [onload], [onerror]")).map(one => one.outerHTML)"""


@pytest.fixture(scope="module")
def browser():
    if not programs():
        missing("Chromium or its driver is not installed")
    with chromium() as started:
        yield started


@contextlib.contextmanager
def prefixed(db):
    """A request that misses the prefix is cut off."""

    def strip(_, upstream, data):
        if upstream and not data.startswith(b"GET %b/" % PREFIX):
            return b"", True
        return data.replace(PREFIX, b"", upstream), False

    with served(db) as url, Proxy(httpx.URL(url).port, strip) as proxy:
        yield f"http://127.0.0.1:{proxy.port}{PREFIX.decode()}/"


def text(browser, selector="main"):
    return browser.execute_script("return document.querySelector(arguments[0])?.innerText ?? ''", selector)


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_each_view_fits_keeps_text_as_text_and_stays_under_the_prefix(browser, size, scheme):
    site.fill("store.db")
    emulate(browser, size, scheme)
    with prefixed("store.db") as root:
        browser.get_log("browser")
        for path, shown in site.views("store.db").items():
            browser.get(root + path)
            assert shown in text(browser) and browser.execute_script(FOREIGN) == [], path
            assert browser.execute_script("return document.documentElement.scrollWidth") == size[0], path
            background = browser.execute_script("return getComputedStyle(document.body).backgroundColor")
            assert {int(part) > 128 for part in re.findall(r"\d+", background)} == {scheme == "light"}, path
            targets = browser.execute_script(
                "return [...document.links].map(one => one.href).concat([...document.forms].map(one => one.action),"
                " performance.getEntriesByType('resource').map(one => one.name))"
            )
            assert [target for target in targets if not target.startswith(root)] == [], path
        complaints = [one["message"] for one in browser.get_log("browser")]
        assert [one for one in complaints if "status of 400" not in one] == []


def test_the_policy_stops_a_script_that_got_into_a_page(browser):
    site.fill("store.db")
    with served("store.db") as url:
        browser.get(f"{url}/meter/water")
        browser.execute_script(
            "document.body.append(Object.assign(document.createElement('script'), {text: 'ran = 1'}))"
        )
        assert browser.execute_script("return window.ran") is None


def test_a_dispute_is_answered_by_keyboard_and_without_scripts(browser):
    def tab_to(selector, *keys):
        for _ in range(40):
            ActionChains(browser).send_keys(Keys.TAB).perform()
            if browser.switch_to.active_element in browser.find_elements("css selector", selector):
                return ActionChains(browser).send_keys(*keys).perform()
        raise AssertionError(f"the keyboard does not reach {selector}")

    site.fill("store.db")
    emulate(browser, DESKTOP)
    browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": True})
    try:
        with prefixed("store.db") as root:
            browser.get(root)
            tab_to("header input", "onload", Keys.ENTER)
            wait_until(lambda: site.SHOWN_CUSTOMER in text(browser, "h1"))
            tab_to("[name=tz]", "Asia/Kolkata", Keys.ENTER)
            wait_until(lambda: "Use by day Asia/Kolkata" in text(browser))
            tab_to("[aria-label='What went wrong'] a", Keys.ENTER)
            wait_until(lambda: site.MEMO in text(browser) and text(browser, "h1").startswith("Transaction"))
    finally:
        browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": False})


def test_a_days_bar_leads_to_its_hours(browser):
    site.fill("store.db")
    emulate(browser, DESKTOP)
    with prefixed("store.db") as root:
        browser.get(f"{root}device/water?device=gone&from=2026-01-01")
        browser.find_element("css selector", ".chart .bar").click()
        wait_until(lambda: "Use by hour" in text(browser) and "Total in the range\n1.04" in text(browser))


def test_the_csv_is_of_the_range_that_the_form_holds(browser, tmp_path):
    site.fill("store.db")
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
    with prefixed("store.db") as root:
        browser.get(f"{root}device/water?device=gone&from=2026-01-01&to=2026-01-02")
        browser.find_element("css selector", "[name=by] [value=hour]").click()
        browser.find_element("css selector", "[formaction]").click()
        wait_until((saved := tmp_path / "water_gone_2026-01-01.csv").exists)
    assert len(saved.read_text().splitlines()) == 1 + 24


def test_an_empty_overview_fills_as_the_first_ledger_arrives(browser):
    run_ingest(Bytes(encode([])), "store.db")
    with served("store.db") as url:
        browser.get(url)
        assert "holds no ledger yet" in text(browser)
        run_ingest(Ledgers().close(T0, reading("a", T0, 1)).source(), "store.db")
        wait_until(lambda: "2026-01-01" in text(browser, "#meters") and text(browser, "#network") == "standalone")


def test_the_overview_shows_new_ledgers_and_that_its_server_has_gone(browser):
    chain = site.fill("store.db")
    with served("store.db") as url:
        browser.get(url)
        browser.execute_script("window.loadedOnce = true")
        for sequence in (12, 13):
            run_ingest(chain.close(T0 + sequence * DAY).source(), "store.db")
            wait_until(lambda shown=str(sequence): text(browser, "#newest td") == shown)
        assert browser.execute_script("return window.loadedOnce") and "not being kept up" not in text(browser)
    wait_until(lambda: "not being kept up" in text(browser))
