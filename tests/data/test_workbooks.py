"""Workbooks: which sheets are read, and what their cells show."""

import datetime
import zipfile

import pytest
import xlsxwriter
import xlwt
from samples import counts

from longconvert import read_qa
from longconvert.data.documents import read_documents
from longconvert.data.splits import EVALUATION_SPLITS, choose_split
from longconvert.data.workbooks.number_formats import formatted
from longconvert.tasks.classification.reading import read_labelled

ACCOUNTING = r'_("$"* #,##0.00_);_("$"* \(#,##0.00\);_("$"* "-"??_);_(@_)'


def save(path, **sheets):
    """A cell is a value, or a number and its format. A row is a list of cells, or a dict of them by their columns."""
    is_old = path.suffix == ".xls"
    book = xlwt.Workbook() if is_old else xlsxwriter.Workbook(path)
    for name, rows in sheets.items():
        sheet = book.add_sheet(name) if is_old else book.add_worksheet(name)
        for number, row in rows.items() if isinstance(rows, dict) else enumerate(rows):
            for column, cell in row.items() if isinstance(row, dict) else enumerate(row):
                value, code = cell if isinstance(cell, tuple) else (cell, "General")
                style = xlwt.easyxf(num_format_str=code) if is_old else book.add_format({"num_format": code})
                sheet.write(number, column, value, style)
    book.save(path) if is_old else book.close()
    return path


def texts(path):
    return [document.error or document.text for document in read_documents([path])]


@pytest.mark.parametrize(
    ("number", "code", "shown"),
    [
        (0.15, "0%", "15%"),
        (-0.1234, "0.0%", "-12.3%"),
        (1200, '"$"#,##0', "$1,200"),
        (-1200, '"$"#,##0', "-$1,200"),
        (1234567.891, r"#,##0.00\ [$€-407]", "1,234,567.89 €"),
        (1200, ACCOUNTING, "$1,200.00"),
        (-1200, ACCOUNTING, "$(1,200.00)"),
        (0, ACCOUNTING, "$-"),
        (-5, "0.0;[Red]-0.0", "-5.0"),
        (-0.001, "0.00", "0.00"),
        (1.005, "0.00", "1.01"),
        (2.5, "0", "3"),
        (0.5, "#.##", ".5"),
        (1.5, "0.0#", "1.5"),
        (123, "00000", "00123"),
        (2_500_000, '0.0,," m"', "2.5 m"),
        (5, r"0\"", '5"'),
        (5551234567, r"[<=9999999]###\-####;\(###\)\ ###\-####", "(555) 123-4567"),
        (1234567, r"[<=9999999]###\-####;\(###\)\ ###\-####", "123-4567"),
        (12345, "0.00E+00", "1.23E+04"),
        (0.00012, "0.0E+00", "1.2E-04"),
        (2.5, "# ?/?", "2 1/2"),
        (0.3, "# ?/8", "2/8"),
        (0.1 + 0.2, "General", "0.3"),
        (-1999, "", "-1999"),
        (7, 'General" days"', "7 days"),
        (7, "@", "7"),
        (45000, "d mmmm yyyy", "15 March 2023"),
        (45000, r"[$-F800]dddd\,\ mmmm\ dd\,\ yyyy;@", "Wednesday, March 15, 2023"),
        (45000.75, "DD.MM.YY h:mm AM/PM", "15.03.23 6:00 PM"),
        (1.5, "[h]:mm", "36:00"),
        (83.4 / 86400, "mm:ss.0", "01:23.4"),
        (1e12, "yyyy", "1000000000000"),
    ],
)
def test_number_formats(number, code, shown):
    assert formatted(float(number), code) == shown


@pytest.mark.parametrize("name", ["a.xlsx", "a.xls"])
def test_text_is_as_shown_and_labels_are_as_stored(name, tmp_path):
    context = "It rose 15% to $1,200 on 15 March 2023."
    answers = [(0.15, "0%"), (1200, '"$"#,##0'), (datetime.date(2023, 3, 15), "d mmmm yyyy")]
    rows = [[f"{index}?", context, answer, (0.1234 + index, "0%")] for index, answer in enumerate(answers)]
    path = save(tmp_path / name, Data=[["question", "context", "answer", "score"], *rows])
    data = read_qa(path)
    assert [context[slice(*item["spans"][0])] for item in data] == ["15%", "$1,200", "15 March 2023"]
    assert list(read_labelled(path, text_column="context").examples["value"]) == [0.1234, 1.1234, 2.1234]


def test_an_open_document(tmp_path):
    def row(*cells, repeat=1):
        return f'<t:table-row t:number-rows-repeated="{repeat}">{"".join(cells)}</t:table-row>'

    def cell(text, attributes=""):
        return f"<t:table-cell {attributes}><x:p>{text}</x:p></t:table-cell>"

    gap = '<t:table-cell t:number-columns-repeated="16000"/>'
    header = row(cell("text"), cell("score"), gap)
    rows = [
        row(cell('a<x:s x:c="2"/><x:span>b</x:span>c'), cell("12%", 'o:value="0.1234"'), repeat=2),
        row(gap, repeat=1_000_000),
        row(cell("$1,200", 'o:value="1200"'), cell("1.5", 'o:value="1.5"'), gap, cell("stray")),
    ]
    content = f"""<o:document-content xmlns:o="o" xmlns:t="t" xmlns:x="x" xmlns:s="s">
    <o:automatic-styles><s:style s:name="off"><s:table-properties t:display="false"/></s:style></o:automatic-styles>
    <o:body><o:spreadsheet><t:table t:name="Old" t:style-name="off">{header}{rows[0]}</t:table>
    <t:table t:name="New">{header}{"".join(rows)}</t:table></o:spreadsheet></o:body></o:document-content>"""
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as archive:
        archive.writestr("content.xml", content)
    assert texts(tmp_path / "a.ods") == ["a  bc", "a  bc", "$1,200"]
    assert list(read_labelled(tmp_path / "a.ods").examples["value"]) == [0.1234, 0.1234, 1.5]


@pytest.mark.parametrize("name", ["a.xlsx", "a.xls"])
def test_every_sheet_with_the_columns_is_read(name, tmp_path):
    sheets = {
        "About": [["Column", "Meaning"], ["text", "The review"], ["label", "Its class"]],
        "May": [["text", "label"], ["a", "x"], ["b", "y"]],
        "June": [["Reviews of June"], [], ["Label", "id", "Text"], ["x", 1, "c"]],
        "July": [["text", "label"], ["d", "y"]],
        "Classes": [["label"], ["x"], ["y"]],
    }
    path = save(tmp_path / name, **sheets)
    data = read_labelled(path)
    assert list(data.examples["text"]) == texts(path) == ["a", "b", "c", "d"]
    assert counts(data.notes) == {"sheets_with_other_columns_left_out": 2}


def test_a_sheet_without_labels_is_predicted_and_stops_training(tmp_path):
    path = save(tmp_path / "a.xlsx", Done=[["text", "label"], ["a", "x"]], New=[["text"], ["b"]])
    assert texts(path) == ["a", "b"]
    with pytest.raises(ValueError, match=r"sheet New, row 2: there is no `label` column.*--subset"):
        read_labelled(path)


def test_sheets_that_are_named_for_splits_stay_apart(tmp_path):
    def sheets(*names):
        return {name: [["text", "label"], [name, "x"]] for name in names}

    path = save(tmp_path / "a.xlsx", **sheets("Train", "Test"))
    for splits, read in ((["train"], ["Train"]), (EVALUATION_SPLITS, ["Test"]), (["all"], ["Train", "Test"])):
        assert list(read_labelled(path, splits=splits).examples["text"]) == read
    assert choose_split(path, ["test"]) == "test"
    assert texts(path) == ["Train", "Test"]
    with pytest.raises(ValueError, match="which split the sheet Sheet1 belongs to"):
        read_labelled(save(tmp_path / "b.xlsx", **sheets("Sheet1", "holdout")))


@pytest.mark.parametrize("row", [0, 1999, 100_000])
def test_a_stray_cell_in_a_far_corner(row, tmp_path):
    rows = {0: {0: "text"}, 1: {0: "a"}, 2: {0: "b"}}
    rows[row] = rows.get(row, {}) | {16_383: "stray"}
    assert texts(save(tmp_path / "a.xlsx", Data=rows)) == ["a", "b"]
