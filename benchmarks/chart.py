"""Draw the figures that compare.py wrote.

python benchmarks/chart.py [RESULTS.json [CHART.svg]]
"""

import json
import sys
from html import escape
from pathlib import Path

from compare import HERE, shown

WIDTH, TOP, ROW = 800, 52, 42
LEFT, BAR, THICKNESS = 310, 215, 13
# A page's theme need not be the system's, so these are mid tones, which can be read on white and on near-black.
OURS, THEIRS, TEXT = "#2f7de1", "#9aa1ab", "#737b86"


def text(x, y, words, fill=TEXT, size=12, weight=400, anchor="start"):
    style = f'fill="{fill}" font-size="{size}" font-weight="{weight}" text-anchor="{anchor}"'
    return f'<text x="{x:.0f}" y="{y}" {style}>{escape(words)}</text>'


def bar(x, y, length, fill):
    return f'<rect x="{x}" y="{y}" width="{max(length, 1):.1f}" height="{THICKNESS}" rx="2" fill="{fill}"/>'


def draw(row, y):
    """Each row has a scale of its own, on which the longer bar fills the column."""
    scale, ratio, unit = BAR / max(row["stretto"], row["best"]), row["ratio"], row["unit"]
    ours, best = row["stretto"] * scale, row["best"] * scale
    verdict = (
        f"{ratio:.1f}\N{MULTIPLICATION SIGN} less" if ratio >= 1 else f"{1 / ratio:.1f}\N{MULTIPLICATION SIGN} more"
    )
    return [
        text(LEFT - 14, y + 19, row["title"], size=14, weight=500, anchor="end"),
        bar(LEFT, y, ours, OURS),
        text(LEFT + ours + 6, y + 11, shown(row["stretto"], unit), OURS, weight=600),
        bar(LEFT, y + THICKNESS + 2, best, THEIRS),
        text(LEFT + best + 6, y + THICKNESS + 13, f"{shown(row['best'], unit)}, {row['peer']}"),
        text(WIDTH - 4, y + 19, verdict, OURS if ratio >= 1 else TEXT, size=14, weight=600, anchor="end"),
    ]


def chart(rows):
    height = TOP + ROW * len(rows) + 20
    machines = "; ".join(dict.fromkeys(row["machine"] for row in rows))
    return [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" role="img"'
        ' font-family="system-ui, Segoe UI, Helvetica, Arial, sans-serif">',
        "<title>Time and memory of Stretto and of the best peer at each measure</title>",
        bar(LEFT, 12, THICKNESS, OURS),
        text(LEFT + 20, 23, "Stretto", OURS, size=13, weight=600),
        bar(LEFT + 90, 12, THICKNESS, THEIRS),
        text(LEFT + 110, 23, "The best peer at each. Shorter is better.", size=13),
        *(part for place, row in enumerate(rows) for part in draw(row, TOP + ROW * place)),
        text(LEFT, height - 8, machines),
        "</svg>\n",
    ]


def main(results=HERE / "results.json", image=HERE.parent / "docs/images/speed.svg"):
    rows = list(json.loads(Path(results).read_bytes()).values())
    Path(image).parent.mkdir(exist_ok=True)
    Path(image).write_text("\n".join(chart(rows)), "utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
