"""The page, the key dialog and an exported file in Firefox, through Selenium, since Playwright needs its own build."""

import shutil

import pytest
from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.wait import WebDriverWait

from inspector.world import MARKUP, printed
from tokenglass.server.options import Options


@pytest.fixture(scope="module")
def firefox():
    binary, driver = shutil.which("firefox-esr") or shutil.which("firefox"), shutil.which("geckodriver")
    if not (binary and driver):
        pytest.skip("Firefox and geckodriver are not both on PATH.")
    options = webdriver.FirefoxOptions()
    options.binary_location = binary
    options.add_argument("--headless")
    options.set_preference("network.proxy.type", 0)
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as browser:
        browser.set_window_size(1280, 900)
        yield browser


def found(browser, selector, text=""):
    """Wait for an element that holds the text."""

    def first(_):
        elements = browser.find_elements(By.CSS_SELECTOR, selector)
        return next((one for one in elements if text in one.get_property("textContent")), None)

    return WebDriverWait(browser, 60, 0.05, [StaleElementReferenceException]).until(first, f"{selector}: {text}")


def test_every_view_draws(firefox, world):
    for view, selector, text in (
        ("runs?search=river", ".runs strong", "Name the river."),
        (f"runs/{world.after.id}", ".part-text", MARKUP),
        (f"runs/{world.run.id}/steps/3", ".attended mark", ""),
        (f"runs/{world.run.id}/inside/3", ".heat button", ""),
        (f"why/{world.run.id}/{world.branch.id}", ".verdict", "at step 4"),
        ("tokens?text=the", ".pieces bdi", "the"),
        ("conversations/trip?input_price=1", ".cost", "cost"),
        (f"evaluations/{world.evaluation.id}", ".figure", "2 of 3"),
        (f"training/{world.training}", ".trained polyline", ""),
    ):
        firefox.get(f"{world.url}/#/{view}")
        found(firefox, selector, text)
        assert firefox.find_elements(By.CSS_SELECTOR, "[role=alert], main :is(img, u, script)") == []
    firefox.get(f"{world.url}/#/playground?prompt=Hello&max_tokens=3&seed=1")
    found(firefox, "button", "Write").click()
    found(firefox, "a", "Open the run").click()
    found(firefox, "h1", "Hello")


def test_the_key_dialog(firefox, alone, endless):
    with alone(endless, Options(api_key="sesame")) as url:
        firefox.get(url)
        found(firefox, "dialog input").send_keys("wrong", Keys.ENTER)
        found(firefox, "dialog [role=alert]", "That key was refused")
        found(firefox, "dialog input").send_keys("sesame", Keys.ENTER)
        found(firefox, "h2", "No runs yet")
        firefox.get("about:blank")


def test_an_exported_file(firefox, world, cli, tmp_path):
    printed(cli, "show", world.after.id, "--html", tmp_path / "run.html")
    firefox.get((tmp_path / "run.html").as_uri())
    found(firefox, ".passage a", "750").click()
    found(firefox, "h1", "Step 1")
    firefox.switch_to.active_element.send_keys(Keys.ARROW_RIGHT)
    found(firefox, "h1", "Step 2")
