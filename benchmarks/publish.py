"""Puts the latest figures into docs/performance.md and its chart."""

import json
import re
from html import escape
from pathlib import Path

RESULTS = Path(__file__).with_name("results.json")
DOCS = Path(__file__).parent.parent / "docs"
_TABLE = re.compile(r"^\| work \|.*?\n\n", re.MULTILINE | re.DOTALL)


def publish(new_rows):
    """Rows that this run did not measure keep their last figures."""
    rows = (json.loads(RESULTS.read_text()) if RESULTS.exists() else {}) | new_rows
    RESULTS.write_text(json.dumps(rows, indent=1) + "\n")
    lines = ["| work | measured | goal | met |", "|---|---|---|---|"]
    for work, row in rows.items():
        met = "" if row["ratio"] is None else "yes" if row["ratio"] >= 1 else "**no**"
        lines.append(f"| {work} | {row['measured']} | {row['goal']} | {met} |")
    page = DOCS / "performance.md"
    page.write_text(_TABLE.sub(lambda _: "\n".join(lines) + "\n\n", page.read_text(), count=1))
    (DOCS / "performance.svg").write_text(_chart({work: row["ratio"] for work, row in rows.items() if row["ratio"]}))


def _chart(ratios):
    left, unit, step = 330, 160, 24
    height = step * (len(ratios) + 2)
    parts = ['<rect width="100%" height="100%" fill="white"/>', f'<text x="{left + unit - 12}" y="16">goal</text>']
    for number, (work, ratio) in enumerate(ratios.items(), 1):
        y, width, colour = number * step, min(ratio, 2.5) * unit, "#2e7d5b" if ratio >= 1 else "#c8553d"
        parts.append(
            f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{escape(work.replace("`", ""))}</text>'
            f'<rect x="{left}" y="{y + 2}" width="{width:.0f}" height="16" fill="{colour}"/>'
            f'<text x="{left + width + 6:.0f}" y="{y + 14}">{ratio:.2f}</text>'
        )
    parts.append(f'<path d="M{left + unit} 22V{height - step}" stroke="black" stroke-dasharray="3"/>')
    size = f'width="{left + 3 * unit}" height="{height}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )
