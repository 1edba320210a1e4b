"""The text of HTML, PDF and Word files."""

import re
from collections.abc import Iterator
from typing import IO, Any

from .. import extras
from .files import MOST_CHARACTERS, check_inflated_size, too_long

UNSEEN = ("script", "style", "template", "noscript")
BLOCKS = (
    *("address", "article", "aside", "blockquote", "br", "caption", "dd", "details", "div", "dt", "figcaption"),
    *("figure", "footer", "form", "h1", "h2", "h3", "h4", "h5", "h6", "header", "hr", "li", "main", "nav", "ol"),
    *("option", "p", "pre", "section", "summary", "table", "title", "tr", "ul"),
)
WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
# A text box is stored twice, and moved text both where it was and where it is.
COPIES = ("{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback", f"{WORD}moveFrom", f"{WORD}del")


def html_text(markup: str) -> str:
    """What a browser shows, with a line for each block and a tab between the cells of a table."""
    extras.require("documents")
    import bs4

    def pieces() -> Iterator[str]:
        waiting: list[tuple[Any, bool]] = [(bs4.BeautifulSoup(markup, "html.parser"), False)]
        while waiting:
            node, preformatted = waiting.pop()
            if isinstance(node, bs4.Tag):
                if node.name not in UNSEEN:
                    edge = "\n" if node.name in BLOCKS else "\t" if node.name in ("td", "th") else ""
                    yield edge
                    waiting.append((edge, True))
                    waiting += [(child, preformatted or node.name == "pre") for child in reversed(node.contents)]
            elif not isinstance(node, bs4.element.PreformattedString):  # Comments and declarations.
                yield node if preformatted else re.sub(r"[ \t\r\n\f]+", " ", node)

    rows = (
        re.sub(r"[ \t]{2,}", lambda gap: "\t" if "\t" in gap[0] else " ", row) for row in "".join(pieces()).split("\n")
    )
    return "\n".join(filter(None, map(str.strip, rows)))


def pdf_pages(file: IO[bytes], name: str) -> list[str]:
    extras.require("documents")
    import pypdf

    pages, size = [], 0
    try:
        for page in pypdf.PdfReader(file).pages:
            pages.append(page.extract_text().strip())
            size += len(pages[-1])
            if size > MOST_CHARACTERS:
                break
    except (pypdf.errors.FileNotDecryptedError, pypdf.errors.DependencyError) as error:
        raise ValueError(f"{name} is encrypted; save a copy without a password.") from error
    except Exception as error:  # A damaged file fails anywhere in the parser, with any exception.
        raise ValueError(f"{name} is a damaged PDF ({' '.join(str(error).split())[:200]}); save it again.") from error
    if size > MOST_CHARACTERS:
        raise too_long(name)
    if not size:
        raise ValueError(f"{name} has no text: it is empty or scanned. Run OCR on it first, with ocrmypdf for example.")
    return pages


def word_text(file: IO[bytes], name: str) -> str:
    """A line for each paragraph, in tables and text boxes too, then the notes. Tracked changes count as made."""
    extras.require("documents")
    import docx
    from docx.oxml import parse_xml

    check_inflated_size(file, name)
    try:
        document = docx.Document(file)
        notes = [link for link in document.part.rels.values() if link.reltype.endswith(("footnotes", "endnotes"))]
        roots = [document.element.body, *(parse_xml(link.target_part.blob) for link in notes)]
        paragraphs = (_paragraph_text(paragraph) for root in roots for paragraph in root.iter(f"{WORD}p"))
        return "\n".join(filter(str.strip, paragraphs))
    except Exception as error:  # From zipfile, zlib, lxml or python-docx.
        raise ValueError(f"{name} is not a Word document, or is damaged; save it as .docx, PDF or text.") from error


def _paragraph_text(paragraph: Any) -> str:
    """python-docx's own `text` leaves out tracked insertions and form fields."""
    runs = (run for run in paragraph.iter(f"{WORD}r") if next(run.iterancestors(f"{WORD}p")) is paragraph)
    return "".join(run.text for run in runs if next(run.iterancestors(*COPIES), None) is None)
