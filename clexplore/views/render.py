"""Writes blocks as HTML or as plain text."""

import math
import re
import textwrap
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import resources

import jinja2
from markupsafe import Markup, escape

from clexplore.model.consoles import printable
from clexplore.model.program import Excerpt
from clexplore.views import blocks, svg
from clexplore.views.blocks import Block

ICONS = {"good": "✓", "bad": "✗", "warn": "!", "note": "·"}
_BAR_CHARACTERS = 6


@cache
def style() -> Markup:
    css = (resources.files("clexplore.views") / "templates/report.css").read_text("utf-8")
    css = re.sub(r"\s*([{};])\s*", r"\1", re.sub(r"/\*.*?\*/", "", css, flags=re.DOTALL))
    return Markup("<style>{}</style>").format(Markup(" ".join(css.split())))


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("clexplore.views"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.filters["listing"] = _highlighted
    environment.filters["prose"] = _prose
    environment.filters["portable"] = _portable
    return environment.get_template("report.html", globals={"icons": ICONS})


def _prose(sentence: str) -> Markup:
    """With what stands between backticks set as code."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(sentence))))


def _portable(drawing: Markup) -> Markup:
    """An image, and the drawing hidden. The style sheet swaps them wherever the drawing survives.

    A notebook that is not trusted, or a static viewer, strips the drawing's tags but not its words.
    """
    hidden = Markup('<div class="clx-drawing" hidden style="display:none">{}</div>')
    return svg.plain_image(drawing) + hidden.format(drawing)


def _highlighted(excerpt: Excerpt) -> Markup:
    from pygments import highlight
    from pygments.formatters.html import HtmlFormatter
    from pygments.lexers import get_lexer_by_name

    line, *caret = excerpt.listing()
    margin, bar, code = line.partition("| ")
    colours = highlight(
        code, get_lexer_by_name("c", stripnl=False), HtmlFormatter(nowrap=True, classprefix="clx-")
    )
    return Markup('<span class="clx-dim">{}{}</span>{}{}').format(
        margin,
        bar,
        Markup(colours.rstrip("\n")),
        Markup('\n<span class="clx-dim">{}</span>').format(caret[0]) if caret else "",
    )


def html(content: Iterable[Block], framed: bool = False) -> Markup:
    """Without the style sheet, for a page that has it already. A framed one may be saved."""
    return Markup(_template().render(content=list(content), framed=framed))


def page(content: Iterable[Block]) -> str:
    return str(style() + html(content, framed=True))


def text(content: Iterable[Block]) -> str:
    return printable("\n".join(line.rstrip() for block in content for line in _lines(block)))


def _indented(content: Iterable[Block]) -> list[str]:
    return textwrap.indent(text(content), "  ").splitlines()


def _columns(rows: list[list[str]], right: Iterable[int] = ()) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, widths, strict=True)
        yield "  ".join(c.rjust(w) if i in right else c.ljust(w) for i, (c, w) in enumerate(cells))


def _annotated(annotations: Iterable[blocks.Annotation], columns: int) -> Iterator[list[str]]:
    blank = [""] * columns
    for each in annotations:
        bar = "█" * math.ceil(_BAR_CHARACTERS * each.heat)
        yield [*(each.cells or blank), bar, each.excerpt.listing()[0]]
        notes = [*(f"{ICONS['warn']} {remark}" for remark in each.remarks), *each.below]
        yield from ([*blank, "", f"     |     {note}"] for note in notes)


def _lines(block: Block) -> Iterator[str]:
    match block:
        case blocks.Header(title, subtitle, badge, tone):
            yield "  ".join(filter(None, [title, subtitle, badge and f"[{ICONS[tone]} {badge}]"]))
        case blocks.Stats(items):
            for stat in items:
                if stat.major:
                    yield f"{stat.label}: {stat.value}" + (stat.detail and f" ({stat.detail})")
            if minor := [f"{s.label} {s.value}" for s in items if not s.major]:
                yield ", ".join(minor)
        case blocks.Facts(facts):
            yield from _columns([[label and f"{label}:", value] for label, value in facts])
        case blocks.Table(headers, rows, numeric):
            yield from _columns([list(headers), *map(list, rows)], numeric)
        case blocks.Picture(_, caption) if caption:
            yield f"[picture: {caption}]"
        case blocks.Gauges(gauges):
            yield from _columns([[g.label, g.reading, g.remark] for g in gauges])
        case blocks.Listing(excerpts):
            yield from (line for excerpt in excerpts for line in excerpt.listing())
        case blocks.AnnotatedSource(headers, annotations):
            yield from _columns(
                [[*headers, "", ""], *_annotated(annotations, len(headers))], range(len(headers))
            )
        case blocks.Preformatted(content):
            yield from content.splitlines()
        case blocks.Message(tone, message, remedy, details):
            yield f"{ICONS[tone]} {message}"
            yield from _indented(details)
            yield from textwrap.indent(remedy, "  ").splitlines()
        case blocks.Row(children):
            yield from text(children).splitlines()
        case blocks.Section(title, children, folded):
            yield f"({title}: not shown in plain text)" if folded else f"{title}:"
            yield from [] if folded else _indented(children)
