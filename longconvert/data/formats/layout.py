"""How every format writes as plain text what a page shows by position: raised characters, tables and list numbers."""

import re
import string

# Unicode sets these aside for a program's own use. A pair of them encloses text until `mark_shifts` has seen it.
RAISED, LOWERED = "\ufdd0", "\ufdd1"
SHIFTED = re.compile(f"([{RAISED}{LOWERED}])(.*?)\\1", re.DOTALL)
ORDINAL_ENDINGS = ("st", "nd", "rd", "th", "er", "re", "ème")
TICKED, UNTICKED = "☒", "☐"
LONGEST_CELL = 1000  # In characters. A longer cell of several lines is a column of the page.
MOST_COLUMNS = 100  # Past these, a merged cell is not filled out with empty ones.
ROMAN_DIGITS = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")


def shifted(text: str, shift: str) -> str:
    """Text that is `RAISED` or `LOWERED`, or on the line if `shift` is empty."""
    return text and f"{shift}{text}{shift}"


def mark_shifts(text: str) -> str:
    """Write shifted text as people type it, as in 10^6, x_i, 1st and H2O, so that it never joins a number."""
    return SHIFTED.sub(_marked, text.replace(RAISED * 2, "").replace(LOWERED * 2, ""))


def _marked(match: re.Match[str]) -> str:
    shift, text = match.groups()
    before = match.string[match.start() - 1 : match.start()]
    after = match.string[match.end() : match.end() + 1]
    word = text.strip()
    if shift == RAISED:
        is_typed_plainly = before.isdigit() and word.lower() in ORDINAL_ENDINGS
    else:
        is_typed_plainly = before.isalpha() and word.isdecimal()
    stands_apart = (text[:1].isspace() or not before.strip()) and not word[:1].isdigit()
    is_symbol = word.startswith(("[", "^", "_")) or not any(map(str.isalnum, word))
    if not (is_typed_plainly or stands_apart or is_symbol):
        text = text.replace(word, ("^" if shift == RAISED else "_") + word, 1)
    would_join = text[-1:].isalnum() and (after.isdigit() or (after.isalpha() and not is_typed_plainly))
    return f"{text} " if would_join else text


def table_row(cells: list[str]) -> str:
    """One line, with a tab between the cells. A row that only lays out the page keeps the lines of its cells."""
    if len(cells) == 1 or any(len(cell) > LONGEST_CELL and "\n" in cell.strip() for cell in cells):
        return "\n".join(cells)
    return "\t".join(" ".join(cell.split()) for cell in cells)


def without_blank_lines(text: str) -> str:
    lines = (line.strip(" ") for line in text.split("\n"))
    return "\n".join(filter(str.strip, lines))


def numeral(count: int, style: str) -> str:
    """A number in a style that CSS or Word names, such as `upper-roman` or `lowerLetter`; in digits for any other."""
    style = style.lower()
    if style == "none":
        return ""
    if not 0 < count < 4000:
        return str(count)
    if style.endswith("letter"):  # Word goes on from z with aa, bb.
        text = string.ascii_lowercase[(count - 1) % 26] * ((count + 25) // 26)
    elif style.endswith(("alpha", "latin")):  # A browser goes on with aa, ab.
        rest, last = divmod(count - 1, 26)
        text = (numeral(rest, style) if rest else "") + string.ascii_lowercase[last]
    elif style.endswith("roman"):
        hundreds = ROMAN_DIGITS[count // 100 % 10].translate(str.maketrans("ivx", "cdm"))
        tens = ROMAN_DIGITS[count // 10 % 10].translate(str.maketrans("ivx", "xlc"))
        text = "m" * (count // 1000) + hundreds + tens + ROMAN_DIGITS[count % 10]
    else:
        text = f"{count:02}" if style.endswith("zero") else str(count)
    return text.upper() if style.startswith("upper") else text
