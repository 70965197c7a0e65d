from html import escape


def chart(results):
    """Bars as SVG, on one scale."""
    longest = max(figure.seconds for result in results for figure in result.figures.values())
    parts, y = [], 6
    for result in results:
        parts.append(f'<text x="12" y="{(y := y + 22)}" font-weight="600">{escape(result.title)}</text>')
        for name, figure in result.figures.items():
            y, width = y + 22, 500 * figure.seconds / longest
            colour = "#0d9488" if name.startswith("Bookshop") else "#94a3b8"
            parts.append(
                f'<text x="160" y="{y}" text-anchor="end">{escape(name)}</text>'
                f'<rect x="168" y="{y - 13}" width="{width:.1f}" height="16" fill="{colour}"/>'
                f'<text x="{174 + width:.0f}" y="{y}">{figure.seconds:.1f} s</text>'
            )
        y += 12
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="730" height="{y + 6}" font-family="sans-serif" font-size="13">'
    )
    return "\n".join([opening, '<rect width="100%" height="100%" fill="#fff"/>', *parts, "</svg>", ""])
