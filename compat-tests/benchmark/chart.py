"""Draws Ironkeeper's advantage in each row of a benchmark's JSON, as an SVG bar chart."""

import argparse
import math
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

from benchmark.results import Result, amount, by_heading, load

WIDTH, MARGIN, LINE = 860, 16, 22
BARS_LEFT, BARS_RIGHT = 370, 790
STYLE = """
text { font: 13px sans-serif; fill: #1f2328; dominant-baseline: middle }
.heading { font-weight: bold } .label { text-anchor: end } .tick { text-anchor: middle }
.bar { fill: #2f6fb3 } .grid { fill: #d8dee4 }
"""
LEGEND = "Times better than Java ZooKeeper"


def text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{style}">{escape(content)}</text>'


def box(left: float, right: float, middle: float, height: float, style: str) -> str:
    place = f'x="{min(left, right):.1f}" y="{middle - height / 2:.1f}"'
    return f'<rect {place} width="{abs(right - left):.1f}" height="{height}" class="{style}"/>'


def draw(results: Sequence[Result]) -> str:
    """The scale is logarithmic, and bars start at 1×, so a loss points to the left."""
    ratios = [each.ratio for each in results if each.ratio]
    least = math.floor(math.log2(min(1, *ratios)))
    most = math.ceil(math.log2(max(2, *ratios)))
    groups = by_heading(sorted(results, key=lambda each: each.servers))
    top = MARGIN + 2 * LINE
    bottom = top + LINE * (len(results) + len(groups))

    def x(ratio: float) -> float:
        return BARS_LEFT + (BARS_RIGHT - BARS_LEFT) * (math.log2(ratio) - least) / (most - least)

    def grid() -> Iterator[str]:
        for ratio in (2.0**power for power in range(least, most + 1)):
            yield box(x(ratio), x(ratio) + 1, (top + bottom - LINE) / 2, bottom - top, "grid")
            yield text(x(ratio), bottom, f"{ratio:g}×", "tick")

    def bar(result: Result, y: int) -> Iterator[str]:
        assert result.ratio
        yield text(BARS_LEFT - 10, y, result.title, "label")
        yield box(x(1), x(result.ratio), y, 14, "bar")
        yield text(WIDTH - MARGIN, y, amount(result.ratio, "×"), "label")

    shapes = [text(MARGIN, MARGIN + LINE / 2, LEGEND), *grid()]
    lines = iter(range(top, bottom, LINE))
    for heading, group in groups.items():
        shapes.append(text(MARGIN, next(lines), heading, "heading"))
        for result in group:
            shapes += bar(result, next(lines))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + LINE}">',
            f"<title>{LEGEND}</title><style>{STYLE}</style>",
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("svg", type=Path)
    parser.add_argument("json", type=Path, nargs="+", help="a later file's row replaces an earlier")
    options = parser.parse_args()
    latest = {(each.servers, each.name): each for file in options.json for each in load(file)}
    results = [each for each in latest.values() if each.ratio and 0 < each.ratio < math.inf]
    if not results:
        parser.error("no row has figures for both Ironkeeper and Java")
    options.svg.write_text(draw(results), encoding="utf-8")


if __name__ == "__main__":
    main()
