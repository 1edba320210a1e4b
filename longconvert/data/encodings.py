"""Bytes become text. charset-normalizer judges the encoding, from a sample so that memory stays flat."""

import codecs
import io
import itertools
import math
import re
import warnings
from typing import IO

import charset_normalizer

# The candidates, each with what is added to the library's measure of disorder. The library knows nothing of how
# common an encoding is, and on its own reads "Voilà" as the Central European "Voilŕ".
COMMON = {
    "utf_8": -math.inf,
    "utf_16": -math.inf,
    "utf_32": -math.inf,
    "cp1252": 0.0,
    "utf_16_le": 1.0,
    "utf_16_be": 1.01,
}
REGIONAL = (
    *("cp1251", "cp1250", "iso8859_2", "cp932", "gb18030", "euc_jp", "big5", "cp949", "koi8_r"),
    *("cp1253", "cp1254", "cp1255", "cp1256"),
)
ALL = COMMON | {name: 0.02 + place / 10_000 for place, name in enumerate(REGIONAL)}
FEWEST_FOR_REGIONAL = 8  # With fewer bytes beyond ASCII, one regional encoding fits as well as another.
MOST_DISORDER = 3.0
COHERENCE_WEIGHT = 0.05  # Of how much the letters look like a language.

BLOCK_BYTES = 64
SAMPLE_BYTES = 2**13
# Where a sample can end between two characters: after a space or the like, or else where one starts in UTF-8.
ENDS = (re.compile(rb"(?s)(.{4})*.{3}[\0-/]"), re.compile(rb"(?s)(.{4})*(?=[^\x80-\xbf])"))


def as_text_stream(
    file: IO[bytes], name: str, encoding: str | None, newline: str | None = None, most_bytes: int | None = None
) -> io.TextIOWrapper:
    """A seekable binary file as text, without a byte-order mark. The sample comes from its first `most_bytes`."""
    encoding = check_encoding(encoding) or _judge(_sample(file, most_bytes), name)
    file.seek(0)
    return io.TextIOWrapper(file, "utf-8-sig" if encoding == "utf-8" else encoding, newline=newline)


def check_encoding(encoding: str | None) -> str | None:
    """Python's name for an encoding that a user gave."""
    if encoding is None:
        return None
    try:
        "a".encode(encoding)
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not known; try utf-8, cp1252, cp1251, shift_jis or gbk.") from None
    return codecs.lookup(encoding).name


def _judge(sample: bytes, name: str) -> str:
    candidates = ALL if len(re.findall(rb"[\x80-\xff]", sample)) >= FEWEST_FOR_REGIONAL else COMMON
    matches = charset_normalizer.from_bytes(
        sample, 1, len(sample), threshold=math.inf, cp_isolation=list(candidates), preemptive_behaviour=False
    )
    readings = [
        (match.chaos - COHERENCE_WEIGHT * match.coherence + candidates[encoding], codecs.lookup(encoding).name)
        for match in matches
        for encoding in match.could_be_from_charset
        if not _is_binary(str(match))
    ]
    disorder, encoding = min(readings, default=(math.inf, ""))
    if disorder > MOST_DISORDER:
        raise ValueError(f"{name} is a binary file, not text; save it as UTF-8 text, or name its --encoding.")
    if not encoding.startswith("utf"):
        warnings.warn(
            f"{name} is not UTF-8, and was read as {encoding}; if that is wrong, pass --encoding.", stacklevel=2
        )
    return encoding


def _is_binary(text: str) -> bool:
    return text.startswith("%PDF-") or len(re.findall("[\0-\x08\x0e-\x19\x1c-\x1f]", text)) > len(text) / 50


def _sample(file: IO[bytes], most_bytes: int | None) -> bytes:
    """The first stretches that go beyond ASCII, since only they tell encodings apart; or else the file's start."""
    stream = itertools.islice(iter(lambda: file.read(BLOCK_BYTES), b""), most_bytes and most_bytes // BLOCK_BYTES + 1)
    pairs = itertools.pairwise(itertools.chain([b""], stream))
    telling = (block for before, block in pairs if not (before.isascii() and block.isascii()))
    sample = b"".join(itertools.islice(telling, SAMPLE_BYTES // BLOCK_BYTES))
    if not sample:
        file.seek(0)
        sample = file.read(SAMPLE_BYTES)
    if len(sample) < SAMPLE_BYTES:
        return sample
    return next((match[0] for end in ENDS if (match := end.match(sample))), sample)
