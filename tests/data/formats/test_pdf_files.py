"""A PDF gives the text that a viewer shows."""

from pathlib import Path

import fpdf
import pytest
from drafting import read
from PIL import Image, ImageDraw, ImageFont

from longconvert.data.documents import read_document

LETTERS = "6 beginbfchar <41> <0633> <42> <06440627> <43> <0645> <44> <FEF7> <45> <0627> <46> <0644> endbfchar"
FONTS = (
    "/F<</Subtype/Type1/BaseFont/Courier/Encoding<</Differences[1/fi/fl]>>>>"
    "/Arabic<</Subtype/Type1/BaseFont/Courier/ToUnicode 5 0 R>>"
    "/Chinese<</Subtype/Type0/BaseFont/STSong-Light/Encoding/UniGB-UCS2-H/DescendantFonts[<</Subtype/CIDFontType0"
    "/BaseFont/STSong-Light/CIDSystemInfo<</Registry(Adobe)/Ordering(GB1)/Supplement 2>>>>]>>"
    "/Unnamed<</Subtype/Type0/BaseFont/Arial/Encoding/Identity-H/DescendantFonts[<</Subtype/CIDFontType2"
    "/BaseFont/Arial/CIDSystemInfo<</Registry(Adobe)/Ordering(Identity)/Supplement 0>>>>]>>"
)


def drawn(content, *annotations, page="", group=""):
    """A page of these instructions. `/Group Do` draws those of `group`, 100 points lower."""

    def stream(text, entries=""):
        return f"<<{entries}/Length {len(text)}>>stream\n{text}\nendstream"

    listed = " ".join(f"{number} 0 R" for number, _ in enumerate(annotations, 7))
    off = f"{7 + len(annotations)} 0 R"  # A layer that is switched off.
    resources = f"/Properties<</Off {off}>>"
    resources += f"/Font<<{FONTS}>>/XObject<</Group 6 0 R>>/ExtGState<</Clear<</ca 0.3>>/Marker<</BM/Multiply>>>>"
    objects = [
        f"<</Type/Catalog/Pages 2 0 R/AcroForm<</Fields[{listed}]>>/OCProperties<</OCGs[{off}]/D<</OFF[{off}]>>>>>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        f"<</Type/Page/MediaBox[0 0 400 400]{page}/Contents 4 0 R/Resources<<{resources}>>/Annots[{listed}]>>",
        stream(content),
        stream(LETTERS),
        stream(group, "/Subtype/Form/BBox[0 0 400 500]/Matrix[1 0 0 1 0 -100]"),
        *(f"<<{annotation}>>" for annotation in annotations),
        "<</Type/OCG/Name(Off)>>",
    ]
    body = "".join(f"{number} 0 obj\n{item}\nendobj\n" for number, item in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>\n%%EOF"


def at(column, text, y=300, size=10, state="", font="F"):
    """Text in Courier, whose letters are 6 points wide at size 10."""
    return f" q {state} BT/{font} {size} Tf {60 + 6 * column} {y} Td{text if '<' in text else f'({text})'}Tj ET Q "


def box(column, letters, state="", y=297, height=12):
    return f" q {state} {60 + 6 * column} {y} {6 * letters} {height} re f Q "


def lines(*texts):
    return "".join(at(0, text, 300 - 20 * number) for number, text in enumerate(texts))


FEE = at(0, "Pay Jolly 30 now.")
OVER_THE_NAME = "/Rect[84 297 114 309]"
CHINESE = "".join(at(index * 10 / 6, f"<{ord(letter):04X}>", font="Chinese") for index, letter in enumerate("合同金额"))
PAGES = {
    "black box": (drawn(FEE + box(4, 5)), "Pay 30 now."),
    "white box": (drawn(FEE + box(4, 5, "1 g")), "Pay 30 now."),
    "tight box": (drawn(FEE + box(4, 5, y=299, height=7.2)), "Pay 30 now."),
    "box behind": (drawn(box(4, 5) + FEE), "Pay 30 now."),
    "box in a group": (drawn(FEE + "/Group Do", group=box(4, 5, y=397)), "Pay 30 now."),
    "turned page": (drawn(FEE + box(4, 5), page="/Rotate 90/CropBox[20 30 390 380]"), "Pay 30 now."),
    "box annotation": (drawn(FEE, f"/Subtype/Square/IC[0 0 0]{OVER_THE_NAME}"), "Pay 30 now."),
    "picture": (drawn(FEE + "q 30 0 0 12 84 297 cm BI/W 2/H 1/BPC 8/CS/G ID Az EI Q"), "Pay 30 now."),
    "correction": (drawn(FEE + box(10, 2, "1 g") + at(10, "60")), "Pay Jolly 60 now."),
    "labelled box": (drawn(FEE + box(4, 5) + at(4, "(b)6", state="1 g")), "Pay (b)6 30 now."),
    "clear box": (drawn(FEE + box(4, 5, "/Clear gs")), "Pay Jolly 30 now."),
    "marker": (drawn(FEE + box(4, 5, "/Marker gs 1 1 0 rg")), "Pay Jolly 30 now."),
    "frame": (drawn(FEE + "84 297 30 12 re S"), "Pay Jolly 30 now."),
    "white on black": (drawn(box(0, 20) + at(0, 'Pay 1.5: "-_,|', size=5, state="1 g")), 'Pay 1.5: "-_,|'),
    "unseen": (drawn(at(0, "a", state="1 g") + at(2, "b", state="3 Tr") + at(4, "c", y=900) + at(6, "d")), "d"),
    "unseen beside seen": (drawn(at(0, "Pay_") + at(3.8, "_white", state="1 g")), "Pay_"),
    "unseen across seen": (
        drawn(at(0, "Draft", y=280, size=90, state="/OC/Off BDC") + "EMC" + FEE + at(1, "secret", state="3 Tr")),
        "Pay Jolly 30 now.",
    ),
    "struck out": (drawn(at(0, "In 3060 days") + box(3, 2, y=302.5, height=0.5)), "In 60 days"),
    "struck by a note": (
        drawn(FEE, f"/Subtype/StrikeOut{OVER_THE_NAME}/QuadPoints[84 309 114 309 84 297 114 297]"),
        "Pay 30 now.",
    ),
    "ruled": (drawn(FEE + box(4, 5, y=298, height=0.5) + box(-5, 50, y=303, height=0.5)), "Pay Jolly 30 now."),
    "cells": (drawn(at(0, "New York") + at(14, "700") + at(30, "5")), "New York\t700\t5"),
    "raised": (drawn(at(0, "$250") + at(4, "3", y=304, size=6) + at(5, " net")), "$250^3 net"),
    "rise": (drawn("BT/F 10 Tf 60 300 Td(10)Tj 4 Ts(6)Tj 0 Ts(5)Tj ET"), "10^6 5"),
    "lowered": (drawn(at(0, "101") + at(3, "2", y=298, size=7) + at(0, "Next", y=288)), "101_2\nNext"),
    "leading mark": (drawn(at(0, "1", y=304, size=6) + at(0.6, "250 units")), "^1 250 units"),
    "bold": (
        drawn(lines(*"abcdefg", "All 1100") + at(0.1, "a") + at(4.15, "1100", y=160)),
        "a\nb\nc\nd\ne\nf\ng\nAll 1100",
    ),
    "bold by letters": (
        drawn("".join(at(index + step, letter) for step in (0, 0.15) for index, letter in enumerate("Allotted"))),
        "Allotted",
    ),
    "typed on": (drawn(lines("Fee:", "End"), "/Subtype/FreeText/Rect[100 297 150 309]/Contents(500)"), "Fee: 500\nEnd"),
    "typed on a blank page": (
        drawn(
            "",
            "/Subtype/FreeText/Rect[100 297 150 309]/Contents(a\\rb)",
            "/Subtype/FreeText/F 2/Rect[100 297 150 309]/Contents(hidden)",
            "/Subtype/Text/Rect[100 297 150 309]/Contents(comment)",
        ),
        "a\nb",
    ),
    "stamp": (
        drawn(lines("Fee"), "/Subtype/Stamp/Rect[0 0 400 400]/AP<</N 6 0 R>>", group=at(0, "PAID", size=20)),
        "Fee\nPAID",
    ),
    "tick boxes": (
        drawn(
            at(0, "Yes    No"),
            "/Subtype/Widget/T(a)/FT/Btn/V/Off/AS/Off/AP<</N<</On 6 0 R>>>>/Rect[48 298 57 307]",
            "/Subtype/Widget/T(b)/FT/Btn/V/On/AS/On/AP<</N<</On 6 0 R>>>>/Rect[88 298 97 307]",
        ),
        "☐ Yes ☒ No",
    ),
    "correction by letters": (drawn(FEE + box(10, 2, "1 g") + at(10, "6") + at(11, "5")), "Pay Jolly 65 now."),
    "form": (
        drawn(
            lines("Amount due:", "Town:", "Remarks:", "Thanks"),
            "/Subtype/Widget/T(a)/FT/Tx/V(420 EUR)/Rect[200 296 300 312]",
            "/Subtype/Widget/T(b)/FT/Ch/V(Bern)/Rect[200 276 300 292]",
            "/Subtype/Widget/T(c)/FT/Tx/Rect[200 256 300 272]",
            "/Subtype/Widget/T(d)/FT/Tx/F 2/V(hidden)/Rect[200 256 300 272]",
        ),
        "Amount due: 420 EUR\nTown: Bern\nRemarks:\nThanks",
    ),
    "font not embedded": (drawn(CHINESE), "合同金额"),
    "font not embedded, under a box": (drawn(CHINESE + box(10 / 3, 10 / 3)), "合同"),
    "lam-alef": (drawn(at(0, "CBA", font="Arabic")), "سلام"),
    "lam-alef as one character": (drawn(at(0, "CDE", font="Arabic")), "الأم"),
    "alef and lam": (drawn(at(0, "CAFE", font="Arabic")), "السم"),
    "broken words": (
        drawn(lines("Grif\1n \2ew to Shef-", "\1eld, an Anglo-", "Saxon and well-", "known town, well-known")),
        "Griffin flew to Sheffield, an Anglo-Saxon and well-known town, well-known",
    ),
    "broken codes": (
        drawn(lines("PO-", "4471 for 10-", "15 of a 30-", "day state-of-", "the-art kit")),
        "PO-4471 for 10-15 of a 30-day state-of-the-art kit",
    ),
}


@pytest.mark.parametrize("name", PAGES)
def test_a_page(name):
    content, expected = PAGES[name]
    assert read("a.pdf", content).text == expected


def test_a_font_that_does_not_name_its_letters_is_an_error():
    with pytest.raises(ValueError, match="page 1 is in a font that does not name its letters"):
        read("a.pdf", drawn(at(0, "<" + "002400030014004500160003" * 4 + ">", font="Unnamed")))


def printed(count, height=1100):
    """A picture of so many lines of print."""
    picture = Image.new("L", (850, height), 255)
    line = Image.new("L", (850, 30), 255)
    ImageDraw.Draw(line).text((120, 5), "The tenant pays the rent on the first day.", font=ImageFont.load_default(18))
    for number in range(count):
        picture.paste(line, (0, height // 6 + 30 * number))
    return picture


def pdf(*pages, **encryption):
    """A page for each text, or for each picture with its text, the text's distance from the top, and its mode."""
    file = fpdf.FPDF()
    file.set_font("helvetica")
    if encryption:
        file.set_encryption("owner", **encryption)
    for page in pages:
        picture, text, y, mode = (None, page, 15, "FILL") if isinstance(page, str) else page
        file.add_page()
        if picture:
            file.image(picture, 0, 0, file.w, file.w * picture.height / picture.width)
        with file.local_context(text_mode=mode):
            file.text(30, y, text or " ")
    return bytes(file.output())


def test_a_pdf_has_pages_and_may_have_blank_ones():
    document = read("a.pdf", pdf("The café", "", "Swiss law"))
    assert document.text.split() == ["The", "café", "Swiss", "law"]
    assert [document.page_of(document.text.index(word)) for word in ("The", "é", "Swiss", "w")] == [1, 1, 3, 3]


HEADER = "Case 1:24-cv-01234-ABC Document 12 Filed 01/02/24 Page 2 of 9"
SCANS = {
    "bare": (Image.linear_gradient("L"), "", 15, "FILL"),
    "numbered": (Image.linear_gradient("L"), "ABC-0002", 15, "FILL"),
    "under a header": (printed(2), HEADER, 10, "FILL"),
    "stamped across": (printed(20), HEADER, 150, "FILL"),
    "of half a page": (printed(10, height=450), HEADER, 290, "FILL"),
}


@pytest.mark.parametrize("name", SCANS)
def test_a_scanned_page_is_an_error_unless_it_is_to_be_skipped(name):
    content = pdf("First", SCANS[name], "Third")
    with pytest.raises(ValueError, match=r"page 2 is scanned.*--skip-scanned-pages"):
        read("a.pdf", content)
    document = read("a.pdf", content, skip_scanned_pages=True)
    assert document.page_of(document.text.index("Third")) == 3


PICTURES = {
    "one short line": (printed(1, height=40), "", 15, "FILL"),
    "one short line under a header": (printed(1, height=300), HEADER, 10, "FILL"),
    "blank scan": (printed(0), "", 15, "FILL"),
    "letterhead": (printed(1), "Dear tenant", 150, "FILL"),
    "photograph": (Image.linear_gradient("L"), "Figure 1", 230, "FILL"),
    "after OCR": (printed(20), "The tenant pays", 50, "INVISIBLE"),
}


@pytest.mark.parametrize("name", PICTURES)
def test_other_pictures_are_no_scans(name):
    assert read("a.pdf", pdf("First", PICTURES[name])).text == f"First\n\n{PICTURES[name][1]}"


def test_a_pdf_needs_a_password_only_if_a_viewer_does():
    assert read_document(Path(__file__).with_name("protected_by_aes.pdf")).text == "Open"
    assert read("a.pdf", pdf("Open", user_password="", permissions=0)).text == "Open"
    with pytest.raises(ValueError, match="encrypted"):
        read("a.pdf", pdf("Secret", user_password="word"))
