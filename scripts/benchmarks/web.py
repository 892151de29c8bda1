"""fetch on a megabyte of Python's manual, and browser actions. A call's time is the one in its result's event."""

import random
import re
import shutil
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle
from pathlib import Path
from urllib.request import urlopen

from html_to_markdown import convert
from playwright.sync_api import sync_playwright

from scripts.benchmarks.harness import milliseconds, now
from scripts.benchmarks.report import Row, times, under
from tests.worker.steps.web.conversation import Conversation

DOCS = Path("/usr/share/doc/python3/html/library")  # From the package python3-doc.
PARAGRAPH = "<p>Text <a href=#>link</a></p>"
FORM = "<input aria-label=Name><button onclick='this.dataset.n++'>Go</button>" + PARAGRAPH * 100
LINKS = "[...document.links].map(link => link.text)"
ROUNDS = 40


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def _fetching(bench, moh, site):
    def ours(url):
        result = moh.fetch(url)
        assert "Miscellaneous operating system interfaces" in result.output, result.output
        return result.durationMs

    def bare(url):
        with urlopen(url) as answer:
            convert(answer.read().decode(errors="replace"))

    more = (DOCS / "unittest.html").read_text().partition("<body>")[2].partition("</body>")[0]
    whole = moh.place.write("whole.html", (DOCS / "os.html").read_text().replace("</body>", f"{more}</body>"))
    (moh.place.project / "cut.html").write_bytes(whole.read_bytes()[: 1 << 20])  # The converter has to repair it.
    first = ours(f"{site}/whole.html")
    for name, what in (("whole", "1.1 MB of HTML"), ("cut", "1 MB of unclosed HTML")):
        url = f"{site}/{name}.html"
        ms = bench.in_turns({"moh": partial(ours, url), "bare": partial(milliseconds, partial(bare, url))}, ROUNDS)
        yield Row(f"fetch, {what}", ms["moh"], "urllib and the converter", ms["bare"], under(150))
        if name == "whole":
            yield Row("the same as a run's first fetch, with its imports", first, "a later one", ms["moh"])


def _out_of_step(work):
    """A click waits for Chromium's next frames. Taken back to back, each would fall at one point between two."""
    time.sleep(random.uniform(1 / 60, 2 / 60))
    return work()


def _row(bench, what, ours, theirs):
    ms = bench.in_turns({"moh": partial(_out_of_step, ours), "bare": partial(_out_of_step, theirs)}, ROUNDS)
    return Row(f"browser, {what}", ms["moh"], "Playwright", ms["bare"], times(1.2))


def _browsing(bench, moh, site, page):
    def row(verb, bare, **arguments):
        return _row(bench, verb, lambda: moh.do(verb, **arguments).durationMs, partial(milliseconds, bare))

    url = f"{site}/form.html"
    yield row("navigate", partial(page.goto, url), url=url)
    yield row("snapshot", partial(page.aria_snapshot, mode="ai"))
    yield row("screenshot", partial(page.screenshot, type="jpeg", quality=80))
    yield row("read", page.locator(":root").inner_text)
    trees = moh.do("snapshot").output, page.aria_snapshot(mode="ai")
    ours, theirs = (re.search(r'"Go".*?ref=(\w+)', tree)[1] for tree in trees)
    yield row("click", page.locator(f"aria-ref={theirs}").click, ref=ours)
    ours, theirs = (re.search(r'"Name".*?ref=(\w+)', tree)[1] for tree in trees)
    yield row("type", partial(page.locator(f"aria-ref={theirs}").fill, "Ada"), ref=ours, text="Ada")


def _resizing_and_evaluating(bench, moh, site, page, paragraphs):
    url = f"{site}/{moh.place.write(f'page{paragraphs}.html', PARAGRAPH * paragraphs).name}"
    moh.do("navigate", url=url)
    page.goto(url)
    our_widths, their_widths = cycle((400, 1280)), cycle((400, 1280))

    def our_resize():
        ms = moh.do("resize", width=(width := next(our_widths)), height=720).durationMs
        assert moh.do("evaluate", script="innerWidth").output.endswith(f"\n{width}")
        return ms

    def their_resize():
        size = {"width": next(their_widths), "height": 720}
        ms = milliseconds(partial(page.set_viewport_size, size))
        assert page.evaluate("innerWidth") == size["width"]
        return ms

    def our_evaluate():
        result = moh.do("evaluate", script=LINKS)
        assert result.output.count("link") == paragraphs, result.output
        return result.durationMs

    def their_evaluate():
        began, links = now(), page.evaluate(LINKS)
        ms = now() - began
        assert links == ["link"] * paragraphs
        return ms

    yield _row(bench, f"resize, {paragraphs:,} paragraphs", our_resize, their_resize)
    yield _row(bench, f"evaluate, {paragraphs:,} links", our_evaluate, their_evaluate)


def measure(bench):
    place = bench.place()
    place.write("form.html", FORM)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Quiet, directory=place.project)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        site, flags = f"http://127.0.0.1:{server.server_port}", ("--allow=net:localhost", "--allow=browser")
        with Conversation(place, *flags) as moh, sync_playwright() as playwright:
            yield from _fetching(bench, moh, site)
            bare = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
            yield from _browsing(bench, moh, site, page := bare.new_page())
            for paragraphs in (100, 1000):
                yield from _resizing_and_evaluating(bench, moh, site, page, paragraphs)
        server.shutdown()
