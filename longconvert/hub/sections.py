"""The generated sections of a card, renewed without losing what the user wrote around or inside them.

A section's closing comment lists a short checksum of each generated line, so any other line in it is the user's.
"""

import re
import zlib
from difflib import SequenceMatcher


def _checksum(line: str) -> str:
    return f"{zlib.crc32(line.strip().encode()) & 0xFFFFFF:06x}"


def _find(text: str, name: str) -> re.Match[str] | None:
    opening, closing = f"^<!-- longconvert:{name} -->$", f"^<!-- /longconvert:{name}([ 0-9a-f]*)-->$"
    return re.search(f"{opening}(.*?){closing}", text, re.DOTALL | re.MULTILINE)


def has_section(text: str, name: str) -> bool:
    return _find(text, name) is not None


def with_section(text: str, name: str, body: str) -> str:
    """`text` with a section replaced, or added at the end. The user's lines in the old one move to just after it."""
    lines = body.strip().splitlines()
    checksums = " ".join(_checksum(line) for line in lines if line.strip())
    section = "\n".join([f"<!-- longconvert:{name} -->", *lines, f"<!-- /longconvert:{name} {checksums} -->"])
    old = _find(text, name)
    if old is None:
        return f"{text.rstrip()}\n\n{section}\n".lstrip()
    added = "\n".join(_users_lines(old[1].splitlines(), old[2].split()))
    added = re.sub(r"\n{3,}", "\n\n", added).strip("\n")
    return text[: old.start()] + section + (f"\n\n{added}" if added.strip() else "") + text[old.end() :]


def _users_lines(lines: list[str], generated: list[str]) -> list[str]:
    filled = [index for index, line in enumerate(lines) if line.strip()]
    matcher = SequenceMatcher(None, [_checksum(lines[index]) for index in filled], generated, autojunk=False)
    ours = {filled[block.a + offset] for block in matcher.get_matching_blocks() for offset in range(block.size)}
    return [line for index, line in enumerate(lines) if index not in ours]
