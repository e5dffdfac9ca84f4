"""Draws the comparison as an SVG: a panel of bars for each row of the table."""

PANELS = {
    "enqueue": "Enqueue, one at a time (jobs/s)",
    "bulk": "Enqueue in bulk (jobs/s)",
    "single": "Claim and complete, one at a time (jobs/s)",
    "batch": "Claim and complete in batches (jobs/s)",
}
WIDTH, LABEL, LONGEST_BAR, LINE = 420, 90, 250, 22


def panel(title: str, rates: dict[str, float]) -> str:
    marks = [f'<text y="14" font-weight="600">{title}</text>']
    for place, (system, rate) in enumerate(sorted(rates.items(), key=lambda item: -item[1]), 1):
        y, length = 6 + place * LINE, LONGEST_BAR * rate / max(rates.values())
        colour = "#2563eb" if system == "workmesh" else "#9ca3af"
        marks += [
            f'<text y="{y + 12}">{system}</text>',
            f'<rect x="{LABEL}" y="{y}" width="{length:.0f}" height="16" fill="{colour}"/>',
            f'<text x="{LABEL + length + 6:.0f}" y="{y + 12}">{float(f"{rate:.3g}"):,.0f}</text>',
        ]
    return "\n".join(marks)


def draw(figures: dict[str, dict[str, float]]) -> str:
    height = (len(figures) + 2) * LINE
    size = f'width="{2 * WIDTH + 20}" height="{2 * height}"'
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#111827">']
    parts.append(f'<rect {size} fill="#fff"/>')
    for place, (row, title) in enumerate(PANELS.items()):
        rates = {system: rows[row] for system, rows in figures.items() if row in rows}
        x, y = 16 + place % 2 * WIDTH, 12 + place // 2 * height
        parts.append(f'<g transform="translate({x} {y})">\n{panel(title, rates)}\n</g>')
    return "\n".join([*parts, "</svg>\n"])
