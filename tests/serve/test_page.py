"""The chat page, in Chromium."""

import pytest
import rushlight
from ports import chromium
from selenium.webdriver import Keys
from selenium.webdriver.support.ui import Select, WebDriverWait


@pytest.fixture
def browser():
    with chromium() as browser:
        yield browser


def test_a_chat(serve, served, browser):
    server = serve("scripted.pte", "tiny.pte", key="sesame")

    def find(selector):
        return browser.find_element("css selector", selector)

    def texts(selector):
        return [each.get_property("textContent") for each in browser.find_elements("css selector", selector)]

    def wait(holds):
        WebDriverWait(browser, 30, 0.05).until(lambda _: holds())

    def say(message):
        find("#message").send_keys(message, Keys.ENTER)
        wait(lambda: find("#send").text == "Send")

    browser.get(server.url)
    wait(lambda: "API key" in find("#error").text)
    find("#key").send_keys("sesame", Keys.TAB)
    wait(lambda: texts("option") == ["scripted", "tiny"])
    say("<img src=x>")
    assert texts(".user") == ["<img src=x>"] and texts("details") == ["ReasoningHm."]
    assert texts(".assistant div")[0].startswith("<b>Größe</b>") and not texts("#log img, #log b")

    find("#clear").click()
    Select(find("#model")).select_by_visible_text("tiny")
    browser.execute_script("document.getElementById('message').value = 'word '.repeat(999)")
    say("end")
    assert "the context holds 1024" in find("#error").text and not texts("article")
    assert find("#message").get_property("value").endswith("word end")
    find("#message").clear()
    say("Hello")
    wanted = rushlight.llm.load(served / "tiny.pte").generate("Hello", max_tokens=20)
    assert texts(".assistant div")[0].startswith(str(wanted)[:-1])
    fetched = browser.execute_script(
        "return performance.getEntriesByType('resource').map((each) => each.name)"
    )
    assert fetched and all(name.startswith(server.url) for name in fetched)
