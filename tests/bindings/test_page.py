"""The example page, in Chromium."""

import base64
import runpy
from pathlib import Path

import pytest
import skimage.data
from ports import ROOT, chromium, served
from selenium.webdriver import Keys
from selenium.webdriver.support.ui import WebDriverWait
from tiny_models import scripted_program

DROP = """
const dataTransfer = new DataTransfer();
const bytes = Uint8Array.from(atob(arguments[0]), (letter) => letter.charCodeAt(0));
dataTransfer.items.add(new File([bytes], "photo"));
document.querySelector("#drop").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
"""


@pytest.mark.parametrize("wanted", ["<b>Fine</b>", pytest.param("Paris", marks=pytest.mark.sweep)])
def test_it_classifies_a_dropped_photograph_and_chats(wanted, tmp_path):
    if wanted != "Paris":
        scripted_program(tmp_path, wanted).save(tmp_path / "chat.pte")
    runpy.run_path(str(ROOT / "examples/web/serve.py"))["make_site"](tmp_path)
    with chromium() as browser, served(tmp_path, True) as address:

        def wait_for(selector, text):
            WebDriverWait(browser, 60).until(
                lambda _: text in browser.find_element("css selector", selector).text
            )

        browser.get(address)
        browser.execute_script(DROP, base64.b64encode(b"no picture").decode())
        wait_for("#status", "decoded")
        browser.execute_script(
            DROP, base64.b64encode(Path(skimage.data.data_dir, "chelsea.png").read_bytes()).decode()
        )
        wait_for("#labels", "cat")
        browser.find_element("id", "message").send_keys("What is the capital of France?", Keys.ENTER)
        wait_for("#transcript", wanted)
