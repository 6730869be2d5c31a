"""Files by size, before and after, as a small picture inside Markdown.

Dagster hides Markdown of 1,000 characters or more behind a link. So the SVG is not in base64, and
each line of labels is one padded text. A picture cannot see the page's theme, so its colours are
of a middle brightness that reads on white and on black.
"""

from collections.abc import Iterable

from compaction_assets.histogram import BOUNDS, Histogram

GREY, ORANGE, BLUE = "#777", "#c50", "#17d"
_SLOT_CHARACTERS, _SLOT_WIDTH, _TALLEST_BAR = 7, 46, 40
_WIDTH = _SLOT_WIDTH * (len(BOUNDS) + 1)
# One very thick dashed stroke draws a line at every bound.
_GRID = (
    f"<path d='M{_SLOT_WIDTH} 88H{_WIDTH}' stroke='#8884' stroke-width='140' "
    f"stroke-dasharray='1 {_SLOT_WIDTH - 1}'/>"
)
_ESCAPES = str.maketrans({"<": "%3C", ">": "%3E", "#": "%23"})


def as_markdown_image(before: Histogram, after: Histogram) -> str:
    # Half a slot to the right, so that each size stands between two bars.
    sizes = _labels(map(_size, BOUNDS), f"x='{_SLOT_WIDTH // 2}' y='170' fill='{GREY}'")
    rows = _row("Files before", before, ORANGE, 58) + _row("Files after", after, BLUE, 138)
    return as_image("Files by size", f"{_GRID}{rows}{sizes}", _WIDTH, 175)


def as_image(title: str, body: str, width: int, height: int) -> str:
    svg = (
        f"<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' "
        f"style='font:11px monospace'>{body}</svg>"
    )
    return f"![{title}](<data:image/svg+xml,{svg.translate(_ESCAPES)}>)"


def _row(title: str, counts: Histogram, colour: str, base: int) -> str:
    """Each row has its own scale. On a shared one, the few large files would be invisible."""
    heights = (max(2, _TALLEST_BAR * n // max(counts)) if n > 0 else 0 for n in counts)
    skyline = "".join(f"V{base - height}h{_SLOT_WIDTH}" for height in heights)
    labels = _labels(map(_count, counts), f"y='{base + 13}'")
    return (
        f"<g fill='{colour}'><text y='{base - _TALLEST_BAR - 6}'>{title}</text>"
        f"<path d='M0 {base + 1}{skyline}V{base + 1}'/>{labels}</g>"
    )


def _labels(texts: Iterable[str], attributes: str) -> str:
    """One to a slot. The stated length keeps them in place, whatever the font's width."""
    slots = [text.center(_SLOT_CHARACTERS) for text in texts]
    length = len(slots) * _SLOT_WIDTH
    return f"<text {attributes} textLength='{length}' xml:space='preserve'>{''.join(slots)}</text>"


def _count(count: int) -> str:
    if count <= 0:
        return ""
    return f"{count:,}" if count < 100_000 else f"{count // 1000}k"


def _size(bound: int) -> str:
    thousands = (bound.bit_length() - 1) // 10
    return f"{bound >> 10 * thousands}{' KMG'[thousands]}iB"
