"""Render the throughput comparisons as an SVG. Each panel has its own scale, which starts at zero."""

from html import escape

from tests.benchmarks.throughput import A2A_ASYNC

# Sizes are in pixels.
PANEL_WIDTH = 440
PANEL_HEIGHT = 120
LABEL_WIDTH = 104
MAX_BAR_WIDTH = 250
ROW_HEIGHT = 20
BAR_COLORS = {A2A_ASYNC: "#0b63ce", "bare-aiohttp": "#d0d5dc"}


def render_chart(rates_by_title):
    """Return the SVG text for `rates_by_title`, which maps a comparison's title to the rate of each library."""
    size = f"{2 * PANEL_WIDTH} {(len(rates_by_title) + 1) // 2 * PANEL_HEIGHT + 40}"
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {size}"',
        ' font-family="sans-serif" font-size="13" fill="#1f2328">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="16" y="24" font-size="15">Throughput per CPU second (longer is better)</text>',
    ]
    for index, (title, rates) in enumerate(rates_by_title.items()):
        x = index % 2 * PANEL_WIDTH + 16
        y = index // 2 * PANEL_HEIGHT + 56
        lines.append(f'<g transform="translate({x} {y})">{render_panel(title, rates)}</g>')
    return "\n".join([*lines, "</svg>\n"])


def render_panel(title, rates):
    shapes = [f'<text font-weight="bold">{escape(title)}</text>']
    for row_number, (library, rate) in enumerate(rates.items(), 1):
        y = row_number * ROW_HEIGHT
        width = rate / max(rates.values()) * MAX_BAR_WIDTH
        color = BAR_COLORS.get(library, "#7d8793")
        shapes += [
            f'<text y="{y + 2}">{library}</text>',
            f'<rect x="{LABEL_WIDTH}" y="{y - 10}" width="{width:.1f}" height="15" fill="{color}"/>',
            f'<text x="{LABEL_WIDTH + width + 6:.1f}" y="{y + 2}">{float(f"{rate:.3g}"):,.0f}</text>',
        ]
    return "".join(shapes)
