"""Builds an HTML page that has no scripts and nothing to fetch. All text is escaped."""

import base64
import contextlib
import html
import io
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from dadee_jax.base.tables import Rows, draw_table

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem;
  color: #222; background: #fff }
h1 { font-size: 1.5rem; overflow-wrap: anywhere } h2 { font-size: 1.15rem; margin-top: 2rem }
.answer { background: #eef4fa; padding: .1rem 1rem; border-radius: .4rem }
.wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .8rem; text-align: right; border-bottom: 1px solid #ccc;
  vertical-align: top }
th:first-child, td:first-child { text-align: left; padding-left: 0; min-width: 10rem;
  overflow-wrap: anywhere }
img { max-width: 100%; vertical-align: top }
"""
_DRAWING = {
    "text.parse_math": False,  # A class may be called "$5 to $10".
    "svg.fonttype": "none",  # The browser has fonts for every script.
    "svg.hashsalt": "",
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.edgecolor": "none",
}


def page(title: str, answer: Iterable[str], sections: Mapping[str, str]) -> str:
    """`sections` maps headings to HTML. An empty one is left out."""
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{html.escape(title)}</title><style>{_STYLE}</style>",
            f'<h1>{html.escape(title)}</h1><div class="answer">{paragraphs(*answer)}</div>',
            *(f"<h2>{html.escape(name)}</h2>{body}" for name, body in sections.items() if body),
            "</html>\n",
        ]
    )


def paragraphs(*lines: str) -> str:
    return "".join(
        f"<p><strong>{x}</strong></p>" if x.startswith("Warning:") else f"<p>{x}</p>"
        for x in map(html.escape, lines)
    )


def table(rows: Rows) -> str:
    return f'<div class="wide">{draw_table(rows, "html")}</div>' if rows[1:] else ""


@contextlib.contextmanager
def drawing() -> Iterator[Any]:
    """Gives matplotlib's `Figure`, in our style. It leaves pyplot and its backend alone."""
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_DRAWING), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure


def rendered(figure: Any, kind: str) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=kind, dpi=130, metadata={"Date": None} if kind == "svg" else None)
    return file.getvalue()


def image(content: bytes, kind: str, description: str) -> str:
    media = "svg+xml" if kind == "svg" else kind
    source = f"data:image/{media};base64,{base64.b64encode(content).decode()}"
    return f'<img alt="{html.escape(description)}" src="{source}">'


def label(name: str, limit: int = 28) -> str:
    """Returns a user's name, short enough for a figure and free of what XML forbids."""
    clean = "".join(c if c.isprintable() else " " for c in name)
    return clean if len(clean) <= limit else clean[: limit - 1] + "…"
