"""Tests the HTML report in headless Chromium."""

import json
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from tests.stages.conftest import INJECTION_QUERIES
from tests.support import read_table

CHROMEDRIVER_PATH = shutil.which("chromedriver")
pytestmark = pytest.mark.skipif(
    CHROMEDRIVER_PATH is None, reason="needs Chromium: apt install chromium chromium-driver"
)


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    for flag in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--disable-background-networking"):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(CHROMEDRIVER_PATH)) as browser:
        yield browser


def open_report(browser, output_directory, width):
    device_metrics = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", device_metrics)
    browser.get((output_directory / "report.html").as_uri())
    browser.execute_script("for (const part of document.querySelectorAll('details')) part.open = true")
    return browser


def test_injection_queries_are_rendered_as_text_and_no_resource_is_fetched(browser, output_directory):
    page = open_report(browser, output_directory, 1200)
    text = page.find_element(By.TAG_NAME, "body").text
    assert all(query[:50] in text for query in INJECTION_QUERIES)
    assert page.execute_script("return [...document.images].every(i => i.naturalWidth && i.src.startsWith('data:'))")
    assert page.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert page.get_log("browser") == []


def test_every_link_targets_a_section_that_displays_the_stored_values(browser, output_directory):
    documents = {
        name: json.loads((output_directory / f"{name}.json").read_text())
        for name in ("audit", "comparison", "models", "no_answers", "performance", "switching")
    }
    metrics, group = (
        read_table(output_directory, "metrics"),
        read_table(output_directory, "groups").filter(rank=1).row(0, named=True),
    )
    mobile_row = metrics.filter("is_headline", dimension="device", value="mobile").row(0, named=True)
    difference = next(row for row in documents["comparison"]["differences"] if row["metric"] == "abandonment_rate")
    expected_texts = {
        "#fix": [
            *group["conditions"],
            f"{group['failures']:,} of {group['searches']:,} searches",
            group["examples"][0],
        ],
        "#rates": [
            f"Failed searches\n{metrics.filter(dimension='overall', metric='failure_rate')['estimate'].item():.1%}"
        ],
        "#changes": ["Assignment is unequal", f"Abandoned {difference['first']:.1%} {difference['second']:.1%}"],
        "#rescues": [
            "couch → sofa",
            f"{documents['no_answers']['at_most']['0']['estimate']:.1%} of searches had no results",
        ],
        "#trends": [f"{mobile_row['n']:,} {mobile_row['estimate']:.1%}"],
        "#performance": [f"{len(read_table(output_directory, 'queries')):,} commonest queries"],
        "#switching": [f"{documents['switching']['switches']['sessions']['within_session']['estimate']:.1%}"],
        "#models": [f"AUC {evaluation['value']:.3f}" for evaluation in documents["models"]["models"].values()],
        "#audit": [f"{documents['audit']['input_rows']:,} rows", f"{documents['audit']['kept']:,}"],
    }
    page = open_report(browser, output_directory, 1200)
    assert {link.get_dom_attribute("href") for link in page.find_elements(By.CSS_SELECTOR, "nav a")} == set(
        expected_texts
    )
    for selector, texts in expected_texts.items():
        section_text = page.find_element(By.CSS_SELECTOR, selector).text
        assert [text for text in texts if text not in section_text] == [], selector


def test_the_fix_list_sorts_and_expands(browser, output_directory):
    browser.get((output_directory / "report.html").as_uri())

    def read_ranks():
        return [int(cell.text) for cell in browser.find_elements(By.CSS_SELECTOR, "#groups summary > :first-child")]

    groups = read_table(output_directory, "groups").sort("rank")
    assert read_ranks() == groups["rank"].to_list()
    for descending in (True, False):
        browser.find_element(By.CSS_SELECTOR, "[data-by=searches]").click()
        assert read_ranks() == groups.sort("searches", descending=descending, maintain_order=True)["rank"].to_list()
    smallest_group = browser.find_element(By.CSS_SELECTOR, "#groups details")
    assert "users failed" not in smallest_group.text
    smallest_group.find_element(By.TAG_NAME, "summary").click()
    assert "users failed" in smallest_group.text


def test_the_report_does_not_overflow_a_mobile_viewport(browser, output_directory):
    assert (
        open_report(browser, output_directory, 360).execute_script("return document.documentElement.scrollWidth") <= 360
    )
