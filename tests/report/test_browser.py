"""Saved reports, opened in Chromium in frames of a desktop's and a phone's width."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from foxrl.report.html import render_report
from tests.report import samples

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
NAME = r'"></title></svg><img src=x><script>1</script> $\x$ & 日経'
WIDTHS = (1200, 375)
CHARTS = {"train": 11, "study": 5, "named": 6, "shared": 2}
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
)
PROBE = """
function inspect(frame) {
  const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  const shown = all("svg").filter(svg => svg.getBoundingClientRect().width > 0);
  const labels = shown.flatMap(svg => [...svg.querySelectorAll("text")]);
  const pixels = text => parseFloat(getComputedStyle(text).fontSize) * text.ownerSVGElement.getScreenCTM().a;
  const spills = text => {
    const inner = text.getBoundingClientRect(), outer = text.ownerSVGElement.getBoundingClientRect();
    return inner.left < outer.left - 1 || inner.right > outer.right + 1 || inner.bottom > outer.bottom + 1;
  };
  return {
    chartHeights: shown.map(svg => svg.getBBox().height),
    smallestText: Math.min(...labels.map(pixels)),
    clipped: labels.filter(spills).map(text => text.textContent),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    requests: frame.contentWindow.performance.getEntriesByType("resource").map(entry => entry.name),
    active: all("script, img, iframe, object, a").length,
    ids: all("[id]").map(element => element.id),
    title: page.title,
    names: all("h1, #verdict .why, #trades h3, #symbols tbody th, #notes li, #settings dd")
      .concat(all("#inputs tbody th").slice(0, 1))
      .map(element => element.textContent),
  };
}
onload = () => {
  const seen = [...document.querySelectorAll("iframe")].map(frame => [frame.name, inspect(frame)]);
  document.querySelector("pre").textContent = JSON.stringify(Object.fromEntries(seen));
};
"""

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium or Chrome on PATH")
every_view = pytest.mark.parametrize(("kind", "width"), [(kind, width) for kind in CHARTS for width in WIDTHS])


@pytest.fixture(scope="module")
def views(tmp_path_factory):
    folder = tmp_path_factory.mktemp("browser")
    contents = {
        "train": samples.train_content(),
        "study": samples.study_content(),
        "named": samples.named_content(NAME),
        "shared": samples.shared_content(1000, [f"S{index}" for index in range(500)]),
    }
    frames = ""
    for kind, content in contents.items():
        (folder / f"{kind}.html").write_text(render_report(content), encoding="utf-8")
        frames += "".join(f'<iframe name="{kind}{width}" src="{kind}.html" width={width}></iframe>' for width in WIDTHS)
    (folder / "probe.html").write_text(f"<!DOCTYPE html><pre></pre>{frames}<script>{PROBE}</script>")
    command = [CHROMIUM, *FLAGS.split(), f"--user-data-dir={folder / 'profile'}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")  # Chromium refuses to start as root without it
    done = subprocess.run(
        [*command, (folder / "probe.html").as_uri()], capture_output=True, encoding="utf-8", timeout=120
    )
    found = re.search(r"<pre>(.+?)</pre>", done.stdout, flags=re.DOTALL)
    assert found, done.stderr
    return json.loads(html.unescape(found[1]))


@every_view
def test_every_chart_is_drawn_legibly_within_the_window(views, kind, width):
    view = views[f"{kind}{width}"]
    assert len(view["chartHeights"]) == CHARTS[kind]
    assert min(view["chartHeights"]) > 40
    assert view["smallestText"] >= 9
    assert view["overflow"] == 0
    assert view["clipped"] == []
    assert len(view["ids"]) == len(set(view["ids"]))


@every_view
def test_the_page_loads_and_runs_nothing(views, kind, width):
    assert views[f"{kind}{width}"]["requests"] == []
    assert views[f"{kind}{width}"]["active"] == 0


def test_markup_in_a_name_stays_text(views):
    view = views["named1200"]
    assert view["title"].startswith(NAME)
    assert [name for name in view["names"] if name != "items"] == [NAME] * 8
