"""Writing small documents, and reading them back."""

import io
import tempfile
import zipfile
from pathlib import Path

from longconvert.data.documents import read_document

TRANSITIONAL = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
STRICT = "http://purl.oclc.org/ooxml/wordprocessingml/main"


def read(name, content, **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_document(path, **options)


def docx(namespace=TRANSITIONAL, files=None, **parts):
    """A part for each keyword, and other `files` as they are. The document refers to each by its name."""
    members = {
        f"{name}.xml": f'<{name} xmlns="{namespace}" xmlns:w="{namespace}">{content}</{name}>'
        for name, content in parts.items()
    } | (files or {})
    links = "".join(f'<Relationship Id="{name.partition(".")[0]}" Target="{name}"/>' for name in members)
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("word/_rels/document.xml.rels", f"<Relationships>{links}</Relationships>")
        for name, content in members.items():
            archive.writestr(f"word/{name}", content)
    return file.getvalue()


def run(text, settings=""):
    return f"<r><rPr>{settings}</rPr><t>{text}</t></r>"


def paragraph(text, settings=""):
    return f"<p><pPr>{settings}</pPr>{run(text)}</p>"


def numbered(depth, number=1):
    return f'<numPr><ilvl w:val="{depth}"/><numId w:val="{number}"/></numPr>'


def level(depth, text, style="decimal", start=1, more=""):
    settings = f'<start w:val="{start}"/><numFmt w:val="{style}"/><lvlText w:val="{text}"/>{more}'
    return f'<lvl w:ilvl="{depth}">{settings}</lvl>'


def scheme(*levels):
    definition = f'<abstractNum w:abstractNumId="0">{"".join(levels)}</abstractNum>'
    return definition + '<num w:numId="1"><abstractNumId w:val="0"/></num>'
