"""A Word file gives the text that Word shows."""

import pytest
from drafting import STRICT, TRANSITIONAL, docx, level, numbered, paragraph, read, run, scheme

RAISED = '<vertAlign w:val="superscript"/>'


def text_of(body, **parts):
    return read("a.docx", docx(document=body, **parts)).text


def field(settings):
    return f'<r><fldChar w:fldCharType="begin"><ffData>{settings}</ffData></fldChar></r><r><instrText>X</instrText></r>'


def fraction(top, bottom):
    return f"<f><num>{run(top)}</num><den>{run(bottom)}</den></f>"


STYLES = (
    '<style w:styleId="Secret"><rPr><vanish/></rPr></style><style w:styleId="Heir"><basedOn w:val="Secret"/></style>'
    f'<style w:styleId="Mark"><basedOn w:val="Mark"/><rPr>{RAISED}</rPr></style>'
)
RUNS = {
    run("5 ") + '<r><sym w:font="Symbol" w:char="F06D"/></r>' + run("g"): "5 µg",
    run("x ") + run("\uf0b3 a", '<rFonts w:ascii="Symbol"/>'): "x ≥ \u03b1",
    '<r><t>one</t><br w:type="page"/><t>two</t><noBreakHyphen/><t>fold</t></r>': "one\ntwo-fold",
    run("a", "<vanish/>") + run("b", '<vanish w:val="0"/>') + run("c", '<rStyle w:val="Secret"/>'): "b",
    '<pPr><pStyle w:val="Heir"/></pPr>' + run("a") + run("b", '<vanish w:val="false"/>'): "b",
    run("a", '<color w:val="ffffff"/>') + run("b", '<highlight w:val="black"/>') + run("c"): "c",
    '<pPr><shd w:fill="000000"/></pPr>' + run("a", '<color w:val="FFFFFF"/>') + run("b"): "ab",
    f"<del>{run('one')}</del><ins>{run('two')}</ins>": "two",
    run("30", "<strike/>") + run("45", "<dstrike/>") + run("60", '<strike w:val="0"/>'): "60",
    run("10") + run("1", RAISED) + run("2", RAISED) + run(" or $250") + run("3", '<rStyle w:val="Mark"/>'): (
        "10^12 or $250^3"
    ),
    run("7") + run("2", '<position w:val="8"/>') + run("5") + run("8", '<vertAlign w:val="subscript"/>'): "7^2 5_8",
    f"{run('a')}<txbxContent>{paragraph('box')}</txbxContent><Fallback>{run('box')}</Fallback>{run('b')}": "ab\nbox",
    f"<AlternateContent><Choice><symEx/></Choice><Fallback>{run('☺')}</Fallback></AlternateContent>": "☺",
    f'{run("a")}<anchor><docPr hidden="1"/><txbxContent>{paragraph("b")}</txbxContent></anchor>': "a",
    f"<r><ruby><rt>{run('かん')}</rt><rubyBase>{run('漢')}</rubyBase></ruby></r>": "漢(かん)",
    field('<checkBox><default w:val="0"/><checked/></checkBox>') + field("<checkBox><default w:val='0'/></checkBox>"): (
        "☒☐"
    ),
    field('<checkBox><default w:val="1"/></checkBox>') + run(" Yes"): "☒ Yes",
    run("Net") + field('<ddList><result w:val="1"/><listEntry w:val="30"/><listEntry w:val="60"/></ddList>'): "Net 60",
    field('<ddList><listEntry w:val="Bern"/><listEntry w:val="Oslo"/></ddList>'): "Bern",
    f"<f><num>{run('a+1')}</num><den><sSup><e>{run('b')}</e><sup>{run('2')}</sup></sSup></den></f>": "(a+1)/b^2",
    f"<oMath>{run('2')}{fraction('1', '2')}{run('+')}{fraction('3', '4')}{run('5')}</oMath>": "2 1/2+3/4 5",
    f'<nary><naryPr><chr w:val="∑"/></naryPr><sub>{run("i=1")}</sub><sup>{run("n")}</sup><e>{run("x")}</e></nary>': (
        "∑_(i=1)^n x"
    ),
    f"<nary><sub/><sup/><e><rad><deg>{run('3')}</deg><e>{run('8')}</e></rad></e></nary>": "∫ ^3√8",
    f'<d><dPr><begChr w:val="["/><endChr w:val="]"/></dPr><e><m><mr><e>{run("1")}</e><e>{run("2")}</e></mr>'
    f"<mr><e>{run('3')}</e><e>{run('4')}</e></mr></m></e></d>": "[1, 2; 3, 4]",
}


@pytest.mark.parametrize("namespace", [TRANSITIONAL, STRICT])
def test_runs(namespace):
    assert [text_of(f"<p>{runs}</p>", namespace=namespace, styles=STYLES) for runs in RUNS] == list(RUNS.values())


def test_a_paragraph_of_a_hidden_style_has_no_text_and_no_number():
    body = paragraph("a", numbered(0) + '<pStyle w:val="Secret"/>') + paragraph("b", numbered(0))
    assert text_of(body, styles=STYLES, numbering=scheme(level(0, "%1."))) == "1. b"


def test_a_table_of_a_hidden_style_has_no_text():
    table = f'<tbl><tblPr><tblStyle w:val="Heir"/></tblPr><tr><tc>{paragraph("a")}</tc></tr></tbl>'
    assert text_of(table + paragraph("b"), styles=STYLES) == "b"


def section(*references, more=""):
    links = "".join(f'<{part[:-1]}Reference w:type="{kind}" w:id="{part}"/>' for kind, part in references)
    return f"<sectPr>{links}{more}</sectPr>"


MARGINS = {"header1": "Usual", "header2": "First", "header3": "Even", "header4": "Usual", "footer1": "Foot"}
ALL_MARGINS = [("default", "header1"), ("first", "header2"), ("even", "header3"), ("default", "footer1")]


@pytest.mark.parametrize(
    ("sections", "settings", "expected"),
    [
        (section(*ALL_MARGINS), "", "Usual Body Foot"),
        (section(*ALL_MARGINS, more='<titlePg w:val="0"/>'), "<evenAndOddHeaders/>", "Usual Even Body Foot"),
        (section(*ALL_MARGINS) + section(("default", "header4"), more="<titlePg/>"), "", "Usual First Body Foot"),
        (section(("first", "footer1"), more=f"<sectPrChange>{section(more='<titlePg/>')}</sectPrChange>"), "", "Body"),
    ],
    ids=range(4),
)
def test_each_header_and_footer_that_is_switched_on_is_read_once(sections, settings, expected):
    margins = {part: paragraph(text) for part, text in MARGINS.items()}
    assert text_of(paragraph("Body") + sections, settings=settings, **margins).split("\n") == expected.split()


def test_notes_have_their_marks_and_go_with_them():
    def mark(kind, key, settings=RAISED):
        return f'<r><rPr>{settings}</rPr><{kind}Reference w:id="{key}"/></r>'

    def note(kind, key, text):
        return f'<{kind} w:id="{key}"><p><r><{kind}Ref/></r>{run(" " + text)}</p></{kind}>'

    marks = f"<del>{mark('footnote', 2)}</del>{mark('footnote', 3, '<vanish/>')}{mark('footnote', 9)}"
    body = f"<p>{run('$250')}{marks}{run(' in 1999')}{mark('endnote', 2, '')}{mark('footnote', 4)}</p>"
    footnotes = "".join(note("footnote", *item) for item in [(2, "Gone"), (3, "Hidden"), (4, "Late"), (9, "Net")])
    text = text_of(body, footnotes=footnotes, endnotes=note("endnote", 2, "End"))
    assert text == "$250[1] in 1999[i][2]\n[1] Net\n[2] Late\n[i] End"


def test_a_row_is_a_line_with_a_tab_for_each_cell():
    def cell(*texts, settings=""):
        return f"<tc><tcPr>{settings}</tcPr>{''.join(map(paragraph, texts))}</tc>"

    rows = {
        cell("Freight") + cell("") + cell("700"): "Freight\t\t700",
        cell("Freight") + cell("700") + cell(""): "Freight\t700\t",
        cell("Total", settings='<gridSpan w:val="2"/>')
        + f"<sdt><sdtContent>{cell('9')}</sdtContent></sdt>": "Total\t\t9",
        '<trPr><gridBefore w:val="1"/></trPr>' + cell("old", settings="<vMerge/>") + cell("1", "2"): "\t\t1 2",
        cell("One", "box"): "One\nbox",
        f"{cell('Side')}<tc><tbl><tr>{cell('a')}{cell('b')}</tr></tbl></tc>": "Side\na\tb",
    }
    deleted = f"<tr><trPr><del/></trPr>{cell('Gone')}{cell('5')}</tr>"
    assert text_of(f"<tbl>{deleted}{''.join(f'<tr>{row}</tr>' for row in rows)}</tbl>") == "\n".join(rows.values())


def test_automatic_numbers():
    levels = level(0, "%1.", start=4) + level(1, "%1.%2") + level(2, "(%3)", "lowerLetter")
    levels += level(3, "%4", "upperRoman", 14)
    numbering = '<abstractNum w:abstractNumId="0"><numStyleLink w:val="Clauses"/></abstractNum>'
    numbering += f'<abstractNum w:abstractNumId="7"><styleLink w:val="Clauses"/>{levels}</abstractNum>'
    numbering += '<num w:numId="1"><abstractNumId w:val="0"/></num><num w:numId="2"><abstractNumId w:val="0"/>'
    numbering += '<lvlOverride w:ilvl="0"><startOverride w:val="1"/></lvlOverride></num>'
    styles = f'<style w:styleId="A"><pPr>{numbered(1)}</pPr></style><style w:styleId="B"><basedOn w:val="A"/></style>'
    settings = [numbered(0), numbered(1), '<pStyle w:val="B"/>', numbered(2), numbered(3), numbered(0), numbered(1)]
    body = "".join(paragraph("x", setting) for setting in [*settings, numbered(0, 2), numbered(0, 2)])
    text = text_of(body, numbering=numbering, styles=styles)
    assert text.replace(" x", "").split() == ["4.", "4.1", "4.2", "(a)", "XIV", "5.", "5.1", "1.", "2."]


def test_a_level_may_name_its_style():
    styles = '<style w:styleId="Sub"><pPr><numPr><numId w:val="1"/></numPr></pPr></style>'
    numbering = scheme(level(0, "%1."), level(1, "%1.%2", more='<pStyle w:val="Sub"/>'))
    body = paragraph("a", numbered(0)) + paragraph("b", '<pStyle w:val="Sub"/>')
    assert text_of(body, numbering=numbering, styles=styles) == "1. a\n1.1 b"


@pytest.mark.parametrize(
    ("restart", "expected"), [(0, "1 1 a 2 b 2 1 c"), (1, "1 1 a 2 b 2 1 a"), (2, "1 1 a 2 a 2 1 a")]
)
def test_a_level_starts_again_only_where_it_is_told_to(restart, expected):
    last = level(2, "%3", "lowerLetter", more=f'<lvlRestart w:val="{restart}"/>')
    body = "".join(paragraph("", numbered(depth)) for depth in (0, 1, 2, 1, 2, 0, 1, 2))
    assert text_of(body, numbering=scheme(level(0, "%1"), level(1, "%2"), last)).split() == expected.split()


def clause(runs, mark=""):
    return f"<p><pPr>{numbered(0)}<rPr>{mark}</rPr></pPr>{runs}</p>"


CHANGES = {
    clause(f"<moveFrom>{run('a')}</moveFrom>", "<moveFrom/>")
    + clause(run("b"))
    + clause(f"<moveTo>{run('a')}</moveTo>", "<moveTo/>"): "1. b\n2. a",
    clause(run("Pay "), "<del/>") + "<bookmarkEnd/>" + clause(run("now")) + clause(run("b")): "1. Pay now\n2. b",
    clause(f"<del>{run('a')}</del>", "<del/>") + clause(run("b")) + clause(run("c"), "<del/>"): "1. b\nc",
    clause(run("a", "<strike/>"), "<strike/>") + clause(run("b")): "2. b",
    paragraph("a", f"<pPrChange><pPr>{numbered(0)}</pPr></pPrChange>") + clause(run("b")): "a\n1. b",
}


@pytest.mark.parametrize("body", CHANGES, ids=range(len(CHANGES)))
def test_tracked_changes_leave_words_own_numbers(body):
    assert text_of(body, numbering=scheme(level(0, "%1."))) == CHANGES[body]


INSERTED = {
    "chunk.html": "<p>Fee 10<sup>6</sup><p hidden>no",
    "chunk.txt": "Fee 10^6\r\n",
    "chunk.docx": docx(document=paragraph("Fee 10^6")),
    "chunk.mht": "Content-Type: text/html\nContent-Transfer-Encoding: quoted-printable\n\n<p>Fee=2010<sup>6</sup>",
}


@pytest.mark.parametrize("name", INSERTED)
def test_an_inserted_file_is_read_in_its_place(name):
    body = f'{paragraph("a")}<altChunk w:id="chunk"/>{paragraph("b")}'
    assert text_of(body, files={name: INSERTED[name]}) == "a\nFee 10^6\nb"


def test_smartart_and_charts_follow_their_paragraph():
    data = "".join(f"<pt><t>{paragraph(step)}</t></pt>" for step in ("Order", "Ship"))
    points = '<cat><pt idx="0"><v>May</v></pt><pt idx="1"><v>June</v></pt></cat><val><pt idx="1"><v>7</v></pt></val>'
    chart = f"<title>{paragraph('Sales')}</title><ser><tx><v>North</v></tx>{points}</ser>"
    body = f'<p><r><relIds w:dm="data1"/><chart w:id="chart1"/></r>{run("See")}</p>{paragraph("End")}'
    assert text_of(body, data1=data, chart1=chart) == "See\nOrder\nShip\nSales\nNorth\nJune\t7\nEnd"


UNREADABLE = {
    '<altChunk w:id="chunk"/>': r"an inserted file \(word/chunk.rtf\)",
    '<altChunk w:id="absent"/>': "an inserted file that is stored outside",
    '<p><r><object><OLEObject ProgID="Excel.Sheet.12"/></object></r></p>': r"an embedded object \(Excel.Sheet.12\)",
    "<p><r><instrText> LISTNUM </instrText></r></p>": "a field of the kind LISTNUM",
    '<p><subDoc w:id="other"/></p>': "a subdocument",
}


@pytest.mark.parametrize("part", UNREADABLE, ids=range(len(UNREADABLE)))
def test_a_part_that_cannot_be_read_is_named(part):
    with pytest.raises(ValueError, match=f"a.docx has {UNREADABLE[part]}"):
        text_of(paragraph("a") + part, files={"chunk.rtf": r"{\rtf1 b}"})
