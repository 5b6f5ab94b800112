"""Writing a report of 2,000 made-up trials, and opening it in Chromium."""

import statistics
import tempfile
import time
from pathlib import Path

from tests.bench.figure import Figure
from tests.support.browser import chromium, opened
from tests.support.stored_runs import made_up, planned, store
from tests.support.world import World

PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def run(options):
    with tempfile.TemporaryDirectory() as folder:
        world, file = World(Path(folder)), Path(folder, "report.html")
        skill = planned(cases=[f"case-{n}" for n in range(50)], rounds=20)
        store(world.state, *made_up([skill], {"guide": {"with": 0.8, "without": 0.4}}))
        started = time.perf_counter()
        world.run("eval", "report", "last", "--html", file, code=0)
        written = f"{time.perf_counter() - started:.2f} s, {file.stat().st_size / 2**20:.1f} MiB"
        world.close()
        yield Figure("`eval report` of 2,000 trials, with the daemon's start", written)
        with chromium() as browser:
            cpu, opening, filtering, searching = map(
                statistics.median, zip(*(_use(browser, file) for _ in range(5)), strict=True)
            )
    yield Figure(
        "a new tab, to the page painted (median of 5)",
        f"{opening:.2f} s",
        "under 2 s",
        opening < 2,
        f"the tab's CPU: {cpu:.2f} s",
    )
    yield Figure("filtering it, and opening a trial", f"{filtering:.2f} s")
    yield Figure("its first search", f"{searching:.2f} s")


def _use(browser, file):
    times = [time.perf_counter()]

    def painted():
        tab.evaluate(PAINTED)
        times.append(time.perf_counter())

    with opened(browser, file) as tab:
        assert tab.locator("#shown").text_content().startswith("100 of 1000")
        painted()
        metrics = tab.context.new_cdp_session(tab)
        metrics.send("Performance.enable")
        cpu = next(m["value"] for m in metrics.send("Performance.getMetrics")["metrics"] if m["name"] == "ProcessTime")
        tab.locator("[value='Failures']").check()
        tab.locator("#rows > :not([hidden]) summary").first.click()
        tab.locator(".side").first.wait_for()
        painted()
        tab.locator("[name=words]").fill("remainder")
        painted()
    return [cpu, *(times[n + 1] - times[n] for n in range(3))]
