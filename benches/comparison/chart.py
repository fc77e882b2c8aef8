"""The headline rates, as an SVG bar chart."""

from collections.abc import Iterator, Sequence
from html import escape

from comparison.model import ALL, PEERS, TITLES, Row
from comparison.results import Results, number
from comparison.targets import ratio

WIDTH, MARGIN, HEAD = 760, 20, 84
BARS_LEFT, BAR_LENGTH, BAR_PITCH, GROUP_PITCH = 220, 380, 14, 56
LEGEND_PITCH = 100

# It has a background of its own, so it reads whether or not the page follows the system's theme.
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.page { fill: #fff; stroke: #d1d9e0 }
.note { font-size: 11px; fill: #59636e }
.strong { font-size: 15px; font-weight: 600 }
.end { text-anchor: end }
.duemq { fill: #1f6feb } .rabbitmq { fill: #e08a1e } .artemis { fill: #8c959f }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc }
  .page { fill: #0d1117; stroke: #3d444d }
  .note { fill: #9198a1 }
  .duemq { fill: #4493f8 }
}
"""


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{style}">{escape(words)}</text>'


def bar(x: float, y: float, length: float, broker: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{length:.1f}" height="11" rx="2" class="{broker}"/>'


def heading() -> Iterator[str]:
    yield text(MARGIN, 32, "Durable messages a second, sent and received", "strong")
    yield text(MARGIN, 50, "Longer is faster. Each group has its own scale.", "note")
    for place, broker in enumerate(ALL):
        left = BARS_LEFT + place * LEGEND_PITCH
        yield bar(left, 61, 11, broker)
        yield text(left + 16, 71, TITLES[broker])
    yield text(WIDTH - MARGIN, 71, "to the faster peer", "note end")


def group(results: Results, row: Row, top: int) -> Iterator[str]:
    middle = top + 1.5 * BAR_PITCH + 3
    yield text(MARGIN, middle, row.headline or row.label)
    cells = {broker: results.cell(row, broker) for broker in ALL}
    most = max(cell.median or 0 for cell in cells.values())
    for place, (broker, cell) in enumerate(cells.items()):
        y, length = top + place * BAR_PITCH, BAR_LENGTH * (cell.median or 0) / most
        absent = "failed" if cell.failure else "not run"
        yield bar(BARS_LEFT, y, length, broker)
        figure = number(cell.median) if cell.median else absent
        yield text(BARS_LEFT + length + 6, y + 10, figure, "note")
    if found := ratio(results, row, row, PEERS):
        yield text(WIDTH - MARGIN, middle, f"{found:.1f}x", "strong end")


def svg(results: Results, rows: Sequence[Row]) -> str:
    shown = [
        row for row in rows if row.headline and any(results.cell(row, name).median for name in ALL)
    ]
    height = HEAD + len(shown) * GROUP_PITCH + 6
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"'
        f' viewBox="0 0 {WIDTH} {height}" role="img">',
        "<title>The rates of DueMQ, RabbitMQ and Artemis</title>",
        f"<style>{STYLE}</style>",
        f'<rect x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="6" class="page"/>',
        *heading(),
    ]
    for place, row in enumerate(shown):
        parts += group(results, row, HEAD + place * GROUP_PITCH)
    return "\n".join([*parts, "</svg>\n"])
