"""The page of `health --html`, in Chromium."""

import pytest

from compaction_assets.cli.commands import run
from compaction_assets_tests.lake.conftest import catalog_flag  # noqa: F401

pytestmark = pytest.mark.servers

AWKWARD = "<img src=x onerror=document.title='hit'>"


def test_the_page_sorts_shows_names_as_text_and_fetches_nothing(lake, browser, tmp_path, request):
    for name, files in (("few", 2), ("many", 10), ("some", 9)):
        lake.fragmented(name=name, files=files)
    lake.catalog.rename_table("db.some", ("db", AWKWARD))
    page, awkward = tmp_path / "health.html", f"db.`{AWKWARD}`"
    assert run(["health", request.getfixturevalue("catalog_flag"), "--html", str(page)]) == 0

    browser.get(page.as_uri())

    def names(*clicks: str) -> list[str]:
        for heading in clicks:
            browser.find_element("xpath", f"//button[text()='{heading}']").click()
        cells = browser.find_elements("css selector", "tbody tr:first-child td:first-child")
        return [cell.text for cell in cells]

    assert browser.find_element("tag name", "h1").text == "2 of 3 tables need attention"
    assert names() == names("Files") == ["db.many", awkward, "db.few"]
    assert names("Files") == ["db.few", awkward, "db.many"]
    assert names("Table") == [awkward, "db.few", "db.many"]
    longest, shorter = browser.find_elements("css selector", ".bars div")[:2]
    assert shorter.size["width"] == pytest.approx(longest.size["width"] * 8 / 9, abs=2)
    assert (browser.title, browser.get_log("browser")) == ("Health of lake", [])
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
