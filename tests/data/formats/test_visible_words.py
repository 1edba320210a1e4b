"""Random documents, written as DOCX and as HTML, give back their visible words in order, and no others."""

import itertools
import random
import re

import pytest
from drafting import docx, level, numbered, read, run, scheme

# How each format may write a kind of run: an HTML tag with its attributes, and the settings of a Word run.
KINDS = {
    "plain": (["span", "b", "ins"], ["", "<b/>", '<vanish w:val="0"/>']),
    "raised": (["sup", "span class=up"], ['<vertAlign w:val="superscript"/>', '<position w:val="8"/>']),
    "struck": (["del", "s", "i style=text-decoration:line-through"], ["<strike/>", "<dstrike/>"]),
    "hidden": (["span hidden", "b class=off", "i style=display:none"], ["<vanish/>", '<rStyle w:val="Off"/>']),
}
SHEET = "<style>.up {vertical-align: super} .off {display: none}</style>"
STYLES = '<style w:styleId="Off"><rPr><vanish/></rPr></style>'


class Draft:
    """Each method gives a part as HTML and as Word's XML. Every word is a number, so any two that join are noticed."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = itertools.count(1000)
        self.items = 0
        self.visible = []

    def some(self, write, fewest=1):
        parts = [write() for _ in range(self.random.randint(fewest, 3))]
        return "".join(html for html, _ in parts), "".join(word for _, word in parts)

    def run(self, kind, before=""):
        word = str(next(self.numbers))
        if kind in ("plain", "raised"):
            self.visible.append(word)
        tag, settings = map(self.random.choice, KINDS[kind])
        return f"<{tag}>{before}{word}</{tag.split()[0]}>", run(before + word, settings)

    def runs(self):
        """No space stands at either end, nor beside a run that is not plain."""
        kinds = ["plain", *self.random.choices(list(KINDS), k=self.random.randint(0, 5))]
        parts = []
        last_seen = None
        for kind in kinds:
            parts.append(self.run(kind, " " if kind == last_seen else ""))
            last_seen = kind if kind in ("plain", "raised") else last_seen
        return map("".join, zip(*parts, strict=True))

    def paragraph(self):
        html, word = self.runs()
        return f"<p>{html}</p>", f"<p>{word}</p>"

    def item(self):
        self.items += 1
        self.visible.append(str(self.items))
        html, word = self.runs()
        return f"<li>{html}</li>", f"<p><pPr>{numbered(0)}</pPr>{word}</p>"

    def cell(self, depth):
        html, word = self.some(lambda: self.block(depth + 1), fewest=0)
        return f"<td>{html}</td>", f"<tc>{word}</tc>"

    def row(self, depth):
        html, word = self.some(lambda: self.cell(depth))
        return f"<tr>{html}</tr>", f"<tr>{word}</tr>"

    def block(self, depth=0):
        kind = self.random.choice(["paragraph", "list", "table"][: 3 if depth < 2 else 2])
        if kind == "paragraph":
            return self.paragraph()
        start = self.items + 1
        html, word = self.some(self.item if kind == "list" else lambda: self.row(depth))
        if kind == "list":
            return f"<ol start={start}>{html}</ol>", word
        return f"<table>{html}</table>", f"<tbl>{word}</tbl>"


@pytest.mark.parametrize("seed", range(25))
def test_the_visible_words_come_back(seed):
    draft = Draft(seed)
    html, word = map("".join, zip(draft.paragraph(), draft.some(draft.block), strict=True))
    from_html = read("a.html", SHEET + html).text
    from_word = read("a.docx", docx(document=word, styles=STYLES, numbering=scheme(level(0, "%1.")))).text
    assert re.findall(r"[^\s.^]+", from_html) == draft.visible
    assert from_word == from_html
