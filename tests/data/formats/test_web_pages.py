"""A web page gives the text that a browser shows."""

import pytest
from drafting import read

BLOCKS = {
    "<!DOCTYPE html><style>p {}</style><!-- no --><h1>Terms</h1><p>Swiss <b>la</b>w\n &amp;<br>Next": (
        "Terms\nSwiss law &\nNext"
    ),
    "<center>a</center><center>b</center><dl><dt>c<dd>d</dl>e<hr>f": "a\nb\nc\nd\ne\nf",
    "<p>a</p><![foo]><p>b</p>": "a\nb",
    "<html><body>a</body></html><p>b</p><html><body><p>c</html>d": "a\nb\ncd",
    "<pre>a  b\n  c</pre>Ver&shy;trag&nbsp;7": "a  b\n  c\nVertrag 7",
    '<div style="display:flex"><span>10</span><span>20</span></div>': "10 20",
    "<style>i{display:block} b{margin:0 1em}</style>1<i>2</i>3<b>4</b>5<button>6</button>7": "1\n2\n3 4 5 6 7",
    '<p style="padding-left: 900000000px">a<p style="margin-left: 1e99em">b': "a\nb",
    '<?xml version="1.0"?><html><head><title/><script src="a.js"/></head><body><p>a<br/>b</p></body></html>': "a\nb",
    "<svg><title>no</title><text>10</text><text>20</text></svg>": "10\n20",
    "<font>" * 1100 + "deep": "deep",
    "<style>.a b, i ~ b {display:none}</style>" + "<div>" * 1500 + "<u></u>" * 1500 + "<b>deep</b>": "deep",
}
HIDDEN = {
    '<p hidden>a</p><p style="DISPLAY : none !important">b</p><script>c()</script>d<span hidden>e</span>f': "df",
    '<style>.note, x:unknown {display: none}</style><p class="big note">a<p>b': "b",
    "<style>#x>i{visibility:hidden} b{visibility:visible}</style><p id=x>1<i>a<b>2</b></i><p><i>3": "1 2\n3",
    "<style>p.on{display:block} p{display:none} i{display:none!important}</style>"
    '<p>a<p class=on>b<i style="display:inline">c': "b",
    "<style>@media print{p{display:none}} @media (max-width:600px){b{display:none}}"
    "@media screen and (min-width:40em){i{display:none}}</style><style media=print>b{display:none}</style>"
    "<p>a<b>b</b><i>c</i>": "ab",
    '<p style="opacity:0">a<p style="font-size:0">b<p style="position:absolute;left:-9999px">c'
    '<p style="max-height:0;overflow:hidden">d<p>e<dialog>f</dialog><template>g</template>': "e",
    '<p style="color:#FFF">a<p style="background:black">b<p style="background:navy"><font color=white>c': "c",
    '<link rel=stylesheet href=dark.css><p style="color:white">a': "a",
    "<style>body{display:none}</style><p>a": "a",
    "<noscript><style>p{display:none}</style>a</noscript><style>p:after{content:'.';font-size:0}</style><p>b": "b",
    '<iframe srcdoc="<p>a<p hidden>b">c</iframe>d': "a\nd",
    "In <del>30</del><ins>60</ins> days": "In 60 days",
    '<style>.old{text-decoration:red line-through}</style>$<s>5</s><b class="old">6</b><strike>7</strike>8': "$8",
}
SHIFTED = {
    "10<sup>6</sup> or $250<sup><a>3</a></sup>.": "10^6 or $250^3.",
    "10<sup>-<i>3</i></sup>5, log<sub>2</sub>8, 101<sub>2</sub>, 2<sup>2<sup>3</sup></sup>": (
        "10^-3 5, log2 8, 101_2, 2^2^3"
    ),
    "The 21<sup>st</sup> H<sub>2</sub>O<sup>®</sup> in 1999<sup>[4]</sup>": "The 21st H2O® in 1999[4]",
    '<style>.c{vertical-align:super}</style>5<span class=c>a</span> 7<b style="position:relative;top:-4pt">1</b>': (
        "5^a 7^1"
    ),
    "<math><mn>2</mn><mfrac><mn>1</mn><mn>2</mn></mfrac><mo>+</mo><msup><mn>10</mn><mn>6</mn></msup></math>": (
        "2 1/2 +10^6"
    ),
}
TABLES = {
    "<table><tr><th>Item<th>Net<th>Gross<tr><td>Tax<td><td>5<tr><td>Fee<td>5<td>&nbsp;<tr><td><td>1<td>2</table>": (
        "Item\tNet\tGross\nTax\t\t5\nFee\t5\t\n\t1\t2"
    ),
    "<table><td>The seller is<br>Norwood</td><td>The buyer is<br>Calder</td></table>": (
        "The seller is Norwood\tThe buyer is Calder"
    ),
    "<table><td><p>1<p>2<td><ol><li>a<li>b</ol></table>": "1 2\t1. a 2. b",
    "<table><tr><td rowspan=2>a<td>b<td>c<tr><td>d<td>e<tr><td colspan=2>f<td>g</table>": "a\tb\tc\n\td\te\nf\t\tg",
    "<table><td><p>a<p>b<td><table><tr><td>1<td>2<tr><td>3<td>4</table></table>": "a\nb\n1\t2\n3\t4",
    "<table><td><h1>a</h1><p>b</table>": "a\nb",
    "<table><td colspan=900000000>a<td>b</table>": "a" + "\t" * 100 + "b",
}
LISTS_AND_FIELDS = {
    "<ol><li>a<li><p>b</ol><ol start=4><li>c<ul><li>d</ul><li>e</ol>": "1. a\n2. b\n4. c\n• d\n5. e",
    '<ol type="a"><li>x<li value="27">y</ol><ol type=I start=1994><li>z</ol>': "a. x\naa. y\nMCMXCIV. z",
    '<ol reversed style="list-style:lower-roman inside"><li>x<li>y</ol><ol><li hidden>a<li value=7>b<li>c</ol>': (
        "ii. x\ni. y\n7. b\n8. c"
    ),
    "<style>ol{counter-reset:n; list-style:none} li::before{counter-increment:n; content:counters(n,'.')}</style>"
    "<ol><li>a<ol><li>b<li>c</ol><li>d</ol>": "1 a\n1.1 b\n1.2 c\n2 d",
    'Fee<input value="500">1<input type=hidden value=a><input type=PASSWORD value=b>': "Fee 500 1",
    "<input type=checkbox checked>a<input type=radio>b<select><option>c<option selected>d</select>"
    "<select><option>e<option>f</select><textarea>g</textarea>": "☒ a ☐ b d e g",
}
PAGES = BLOCKS | HIDDEN | SHIFTED | TABLES | LISTS_AND_FIELDS


@pytest.mark.parametrize("page", PAGES, ids=lambda page: ascii(PAGES[page][:20]))
def test_a_page(page):
    document = read("a.html", page)
    assert document.text == PAGES[page]
    assert document.lines_are_paragraphs


def test_a_long_cell_does_not_widen_the_other_rows():
    cell = "word " * 28_800
    text = read("a.html", f"<table><tr><td>{cell}<td>x" + "<tr><td>a<td>b" * 2000).text
    assert text == f"{cell.strip()}\tx" + "\na\tb" * 2000


@pytest.mark.parametrize(("text", "charset"), [("čaj", "windows-1250"), ("да", "koi8-r")])
def test_a_page_names_its_encoding(text, charset):
    assert read("saved", f'<html>\n<meta charset="{charset}">\n<p>{text}'.encode(charset)).text == text
