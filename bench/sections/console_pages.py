"""How soon Chromium has drawn each of the console's pages."""

import asyncio
import json
from pathlib import Path
from statistics import median
from time import perf_counter

from playwright.async_api import Page, async_playwright

from bench import Failure, report, servers
from bench.load import PATIENCE_SECONDS
from bench.sections import console_data as data
from bench.sections.directory import Client

MOST_MS = 1000
ROUTES = (
    *("agents", "agents?q=book+a+hotel+room", f"agents/{data.BUSY_AGENT}", "playground"),
    *("tasks", "tasks?state=dead", "tasks/{task}", "inbox", "systems", "slices", "peers", "audit"),
)
_DRAWN = """async () => {
    const frame = () => new Promise(requestAnimationFrame);
    while (!document.querySelector("main h1") || document.querySelector(".loading")) await frame();
    await frame();
    return document.querySelector("main [role=alert]")?.textContent;
}"""


async def _milliseconds(page: Page, address: str) -> float:
    await page.goto("about:blank")
    began = perf_counter()
    await page.goto(address, wait_until="commit")
    if problem := await asyncio.wait_for(page.evaluate(_DRAWN), PATIENCE_SECONDS):
        raise Failure(f"{address} shows {problem!r}")
    return 1000 * (perf_counter() - began)


async def run(admin: Client, rounds: int) -> None:
    link = json.loads((await admin.ask("POST", "/api/session/links")).body)["url"]
    task = json.loads((await admin.ask("GET", "/api/tasks?limit=1")).body)["tasks"][0]["id"]
    program = servers.find_program("chromium", Path("/usr/bin"), install="sudo apt-get install chromium")
    rows = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=["--no-proxy-server"])
        page = await browser.new_page()
        await page.goto(link)
        await page.get_by_role("navigation").wait_for()
        for route in ROUTES:
            address = f"{link.partition('#')[0]}#/{route.format(task=task)}"
            took = [await _milliseconds(page, address) for _ in range(rounds)]
            verdict = report.verdict(f"{MOST_MS:,} ms", median(took) <= MOST_MS)
            rows.append([f"`{route.format(task='ID')}`", report.spread(took), verdict])
    report.table(["Page, loaded afresh by an admin", "Until Chromium has drawn it, ms", "Target"], rows)
