"""Plain text for language modelling."""

import gzip
import tracemalloc

import pytest
import tiny
from samples import write

from longconvert.data.splits import EVALUATION_SPLITS
from longconvert.modeling.windowing.tokens import BLOCK_CHARACTERS
from longconvert.tasks.language.corpus import pack


def words_of(source, **keywords):
    tokenizer = tiny.tokenizer()
    return tokenizer.decode(pack(source, tokenizer, 64, **keywords)[0]["tokens"], True).split()


def test_text_is_packed_alike_however_it_was_saved(tmp_path):
    lines = [tiny.text(30, seed) for seed in range(9)]
    tokenizer = tiny.tokenizer("bpe")
    (tmp_path / "plain.txt").write_text("\n".join(lines), encoding="utf-8")
    (tmp_path / "windows.txt").write_bytes("\r\n\r\n".join(lines).encode("utf-16"))
    plain, windows = (list(pack(tmp_path / name, tokenizer, 66)["tokens"]) for name in ("plain.txt", "windows.txt"))
    assert plain == windows
    assert {len(row) for row in plain[:-1]} == {64}
    table = pack(tiny.write_lines(tmp_path / "rows.jsonl", [{"Text": line} for line in lines]), tokenizer, 66)
    assert sum(row.count(tokenizer.sep_token_id) for row in table["tokens"]) == 8


def test_a_folder_of_text(tmp_path):
    for name, text in {"LICENSE.txt": "of a", "train.txt": "hill hill", "test.txt": "river river"}.items():
        (tmp_path / name).write_text(text)
    tokenizer = tiny.tokenizer()
    assert tokenizer.decode(pack(tmp_path, tokenizer, 64)[0]["tokens"]) == "hill hill"
    tiny.write_lines(tmp_path / "train.jsonl", [{"text": "stone"}])
    assert words_of(tmp_path) == ["stone", "hill", "hill"]


@pytest.mark.parametrize(
    ("training", "held_out"),
    [
        ("train/a.txt", "test/a.txt"),
        ("wiki.train.txt", "wiki.test.txt"),
        ("train.txt", "valid.txt"),
        ("ptb.train", "ptb.valid"),
        ("books.txt", "test.txt"),
    ],
)
def test_only_the_split_that_was_asked_for_is_read(training, held_out, tmp_path):
    write(tmp_path, {training: "hill hill", held_out: "river river"})
    assert words_of(tmp_path) == ["hill", "hill"]
    assert words_of(tmp_path, splits=EVALUATION_SPLITS) == ["river", "river"]


def test_every_document_of_a_folder_is_read_or_counted(tmp_path, caplog):
    read = {"License agreement.txt": "hill", "b.txt.gz": gzip.compress(b"river"), "brief.txt": "stone", "c.md": "cloud"}
    read |= {"d.html": "<p>winter</p>", "notice-of-appeal.txt": "market"}
    others = {
        ".ipynb_checkpoints/a.txt": "copper",
        "README.md": "garden",
        "e.png": b"\x89PNG",
        "f.txt": b"\0\1" * 9 + b"\0",
    }
    assert words_of(write(tmp_path, read | others)) == ["hill", "river", "stone", "cloud", "winter", "market"]
    assert all(name.partition("/")[0] in caplog.text for name in others)


def test_a_folder_of_markdown(tmp_path):
    assert words_of(write(tmp_path, {"a.md": "hill", "task.md": "river"})) == ["hill", "river"]


def test_two_columns_that_could_hold_the_text(tmp_path):
    write(tmp_path, {"data.csv": "document,body\nr.pdf,the hill\n"})
    with pytest.raises(ValueError, match=r"`document` and `body`.*--text-column"):
        words_of(tmp_path / "data.csv")
    assert words_of(tmp_path / "data.csv", text_column="body") == ["the", "hill"]


@pytest.mark.parametrize("name", ["line.txt", "line.jsonl"])
def test_a_long_line_is_tokenized_in_blocks_to_the_same_tokens(name, tmp_path, monkeypatch):
    text = tiny.text(20_000) + "\n"
    tokenizer = tiny.tokenizer("bpe")
    sizes = []
    expected = tokenizer(text, add_special_tokens=False, verbose=False).input_ids
    write(tmp_path, {"line.txt": text})
    tiny.write_lines(tmp_path / "line.jsonl", [{"text": text}])
    call = type(tokenizer).__call__

    def measured(self, block, **keywords):
        sizes.append(len(block))
        return call(self, block, **keywords)

    monkeypatch.setattr(type(tokenizer), "__call__", measured)
    packed = [token for tokens in pack(tmp_path / name, tokenizer, 10**6)["tokens"] for token in tokens]
    assert packed == expected
    assert max(sizes) <= 2 * BLOCK_CHARACTERS < len(text)


def test_a_long_line_is_never_held_whole(tmp_path):
    (tmp_path / "text8").write_text("hill river " * 500_000)
    tokenizer = tiny.tokenizer()
    tracemalloc.start()
    packed = pack(tmp_path / "text8", tokenizer, 64, max_rows=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(packed) == 2
    assert peak < 3_000_000
