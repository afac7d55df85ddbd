"""Headless Chromium."""

import os
from contextlib import contextmanager

from selenium import webdriver
from selenium.webdriver.common.by import By

from tests.processes import need, until

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --mute-audio --lang=en-GB"
)


class Browser(webdriver.Chrome):
    def find(self, selector):
        return until(lambda: self.find_elements(By.CSS_SELECTOR, selector), selector)[0]

    def wait_for(self, selector, text):
        """By a script, since the page replaces its elements as news comes."""
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.innerText)"
        until(lambda: any(text in each for each in self.execute_script(script, selector)), text)


@contextmanager
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = need("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    for flag in FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    with Browser(options, webdriver.ChromeService(need("chromedriver"))) as browser:
        browser.set_window_size(1200, 900)
        yield browser
