"""Makes the README's picture from `headerlast demo --serve`. Run it as: PYTHONPATH=. python .ci/screenshot.py"""

import io
from pathlib import Path

from PIL import Image

from tests.support.browser import chromium, emulate
from tests.support.processes import await_line, started

with started("demo", "--serve") as demo, chromium() as browser:
    emulate(browser, (1100, 832))
    browser.get(await_line(demo.stdout, "The page is at ") + "meter/power")
    picture = Image.open(io.BytesIO(browser.get_screenshot_as_png())).convert("RGB")
    picture.quantize(256, Image.Quantize.MAXCOVERAGE).save(Path(__file__).parents[1] / "docs/page.png", optimize=True)
    demo.terminate()
    demo.wait()
