"""A document's sentences, as ranges of its tokens."""

import re

import numpy as np

from ...modeling.windowing.tokens import Tokens

# A stop, unless it ends an abbreviation; a colon or a semicolon that ends a line; or a blank line. None of them counts
# before a word in lower case, since a page break often leaves a blank line within a sentence.
SENTENCE_BREAK = re.compile(
    r"(?:[.!?](?<!\.[A-Z]\.)(?<!\b(?:Co|No|Mr|Ms|Dr|St)\.)(?<!\b(?:Inc|Ltd|Mrs)\.)(?<!\bCorp\.)[\"'\u201d\u2019)]*\s"
    r"|\n[^\S\n]*\n)\s*+(?![a-z])"
    r"|[:;][^\S\n]*\n|[\u3002\uff01\uff1f\u0964\u061f]"
)


def sentence_edges(tokens: Tokens) -> np.ndarray:
    """The first token of each sentence, and then the number of tokens."""
    breaks = [match.end() for match in SENTENCE_BREAK.finditer(tokens.text)]
    return np.unique([0, *np.searchsorted(tokens.starts, breaks), len(tokens)])


def sentence_means(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """For each token, the mean of the values in its sentence."""
    lengths = np.diff(edges)
    return np.repeat(np.add.reduceat(values, edges[:-1]) / lengths, lengths)
