"""A text's words, which no entity and no answer cuts."""

import unicodedata

import numpy as np

from ...modeling.windowing.tokens import Tokens

SCRIPTS_WITHOUT_SPACES = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")


def words_of(tokens: Tokens) -> np.ndarray:
    """Each word's first character, its end, and its first token: (words, 3).

    A word is a run of letters and digits, or any other token by itself.
    """
    words: list[list[int]] = []
    for token, (start, end) in enumerate(zip(tokens.starts.tolist(), tokens.ends.tolist(), strict=True)):
        if start == end:  # White space.
            continue
        if words and _continues_word(tokens.text, words[-1][1], start):
            words[-1][1] = max(end, words[-1][1])
        else:
            words.append([start, end, token])
    return np.array(words, dtype=np.int64).reshape(-1, 3)


def _continues_word(text: str, word_end: int, token_start: int) -> bool:
    if token_start < word_end:  # The bytes of one character can be several tokens.
        return True
    return token_start == word_end and _is_in_word(text[word_end - 1]) and _is_in_word(text[token_start])


def _is_in_word(character: str) -> bool:
    is_letter = unicodedata.category(character)[0] in "LMN"
    return is_letter and not unicodedata.name(character, "").startswith(SCRIPTS_WITHOUT_SPACES)
