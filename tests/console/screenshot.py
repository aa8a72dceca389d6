"""Takes the README's picture from a running Sova, such as that of `sova demo`.

python -m tests.console.screenshot URL [--key KEY] [--page systems] [--out docs/console.png]

URL is a sign-in link, or else Sova's address, for which `sova console` makes one.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

CHROMIUM = Path("/usr/bin/chromium")


def take(browser, link, route, file, *, theme="light", seconds=3):
    """`seconds` lets live pages gather something to show."""
    with browser.new_context(
        viewport={"width": 1360, "height": 860}, color_scheme=theme, device_scale_factor=1.5
    ) as it:
        page = it.new_page()
        page.goto(link)
        page.get_by_role("navigation").wait_for()
        page.goto(f"{link.partition('#')[0]}#/{route}")
        page.locator(".loading").first.wait_for(state="detached")
        page.wait_for_timeout(seconds * 1000)
        page.screenshot(path=file)


def link_for(url, *credential):
    if "#link=" in url:
        return url
    command = [Path(sys.executable).with_name("sova"), "console", "--json", "--url", url, *credential]
    return json.loads(subprocess.check_output(command))["url"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url")
    parser.add_argument("--out", default="docs/console.png")
    parser.add_argument("--page", default="systems", help="what follows #/ in the address")
    parser.add_argument("--theme", choices=["light", "dark"], default="light")
    parser.add_argument("--seconds", type=float, default=3, help="how long to watch the page first")
    options, credential = parser.parse_known_args()
    link = link_for(options.url, *credential)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        take(browser, link, options.page, options.out, theme=options.theme, seconds=options.seconds)


if __name__ == "__main__":
    main()
