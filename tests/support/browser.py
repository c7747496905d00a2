"""Headless Chromium, kept off the network. HEADERLAST_CHROMIUM and HEADERLAST_CHROMEDRIVER override PATH."""

import contextlib
import os
import shutil
import tempfile

from selenium import webdriver

DESKTOP, PHONE = (1200, 800), (375, 740)
_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    " --disable-component-update --disable-sync --disable-dev-shm-usage --hide-scrollbars --no-proxy-server"
)


def programs():
    """The browser and its driver, or None if one is missing."""
    names = "chromium", "chromedriver"
    found = [shutil.which(os.environ.get(f"HEADERLAST_{name.upper()}", name)) for name in names]
    return found if all(found) else None


@contextlib.contextmanager
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location, driver = programs()
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        options.arguments.extend([*_FLAGS.split(), f"--user-data-dir={profile}"])
        options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        if os.geteuid() == 0:  # where it would not start otherwise
            options.add_argument("--no-sandbox")
        with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
            yield browser


def emulate(browser, size, scheme="light"):
    metrics = {"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": size[0] < DESKTOP[0] / 2}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
