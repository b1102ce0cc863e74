"""Small SVG badges for other people's pages."""

from html import escape

from litestar import Response

SVG = "image/svg+xml"
_CHAR_PX, _PADDING_PX = 7, 12


def badge(label: str, value: str, colour: str) -> Response[str]:
    left, right = (len(text) * _CHAR_PX + _PADDING_PX for text in (label, value))
    label, value = escape(label), escape(value)
    image = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{left + right}" height="20" role="img">'
        f"<title>{label}: {value}</title>"
        f'<rect width="{left}" height="20" fill="#333"/>'
        f'<rect x="{left}" width="{right}" height="20" fill="{colour}"/>'
        '<g fill="#fff" font-family="Verdana,sans-serif" font-size="11" text-anchor="middle">'
        f'<text x="{left // 2}" y="14">{label}</text>'
        f'<text x="{left + right // 2}" y="14">{value}</text></g></svg>'
    )
    headers = {"Content-Security-Policy": "default-src 'none'"}
    return Response(image, media_type=SVG, headers=headers)
