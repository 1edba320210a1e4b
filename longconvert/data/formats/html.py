"""The text of a web page, as a browser shows it."""

import re

import lxml.html
from inscriptis.css_profiles import STRICT_CSS_PROFILE
from inscriptis.html_engine import Inscriptis
from inscriptis.model.config import ParserConfig
from inscriptis.model.html_document_state import HtmlDocumentState
from inscriptis.model.tag import CustomHtmlTagHandlerMapping

# What inscriptis would take for inline elements.
BLOCKS = ("caption", "center", "dd", "details", "dl", "dt", "fieldset", "form", "hr", "option", "section", "summary")
HIDDEN_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)


def html_text(markup: str) -> str:
    """A line for each block, and a tab between the cells of a table."""
    page = lxml.html.document_fromstring(markup.encode(), lxml.html.HTMLParser(encoding="utf-8", huge_tree=True))
    for element in page.xpath("body//*"):
        is_hidden = "hidden" in element.attrib or HIDDEN_STYLE.search(element.get("style", ""))
        if is_hidden or element.tag in ("template", "noscript"):
            element.drop_tree()
    css = STRICT_CSS_PROFILE | dict.fromkeys(BLOCKS, STRICT_CSS_PROFILE["div"])
    handlers = CustomHtmlTagHandlerMapping({"ol": _start_numbered_list}, {})
    config = ParserConfig(css, table_cell_separator="\t", custom_html_tag_handler_mapping=handlers)
    lines = []
    for line in Inscriptis(page, config).get_text().splitlines():
        if line.strip():
            lines.append("\t".join(cell.strip(" ") for cell in line.rstrip().split("\t")))
    return "\n".join(lines)


def _start_numbered_list(state: HtmlDocumentState, attributes: dict[str, str]) -> None:
    start = attributes.get("start", "")
    state.li_counter.append(int(start) if start.isdecimal() else 1)
