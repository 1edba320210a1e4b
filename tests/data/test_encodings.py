"""Bytes become text."""

import pytest

from longconvert.data.files import read_text

OLDER = [
    ("Er sagte: „Spaß“ muss sein. Größe, Übung und Äpfel gehören dazu.", "cp1252"),
    ("Voilà, très bien: où est le château? Ça coûte cher, et l'élève était déjà là.", "cp1252"),
    ("It costs £5 or €6 \u2013 “cheap”, isn\u2019t it…", "cp1252"),
    ("The café is in Zürich.", "cp1252"),
    ("Take 5 µg daily.", "cp1252"),
    ("5 µg", "cp1252"),
    ("5 µg/ml", "cp1252"),
    ("Acme® tools", "cp1252"),
    ("± 3 mm", "cp1252"),
    ("Příliš žluťoučký kůň úpěl ďábelské ódy.", "cp1250"),
    ("Zażółć gęślą jaźń. Książka leży na półce, a świeca stoi między oknem a łóżkiem.", "cp1250"),
    ("Pijamal\u0131 hasta ya\u011f\u0131z şoföre çabucak güvendi.", "cp1254"),
    ("Москва — столица России. Там живёт более двенадцати миллионов человек.", "cp1251"),
    ("Москва столица России. Там живет более двенадцати миллионов человек.", "koi8_r"),
    ("東京は日本の首都であり、多くの人が住んでいます。カフェは駅の近くにあります。", "shift_jis"),
    ("北京是中国的首都。这里有很多人。它也是全国的政治和文化中心。", "gb18030"),
    ("서울은 대한민국의 수도입니다. 많은 사람이 살고 있습니다.", "cp949"),
]


@pytest.mark.parametrize(("text", "encoding"), OLDER)
def test_an_older_encoding_is_recognised_and_named(text, encoding, tmp_path, caplog):
    (tmp_path / "a.txt").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a.txt") == text
    assert "Read encoding: " in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_unicode_is_read_without_a_word(encoding, tmp_path, caplog):
    for text in ("Plain words.\r\n", "The café is in Zürich.", "Привет, мир! 👩‍🔬\n" * 90):
        (tmp_path / "a.txt").write_bytes(text.encode(encoding))
        assert read_text(tmp_path / "a.txt") == text
    assert not caplog.text


@pytest.mark.parametrize(
    "text", ["@@##$$é±±±§§§¶¶ ÃÂÃÂ", 'charset="cp1251" é', "Plain words. " * 20_000 + "é"], ids=len
)
def test_valid_utf8_is_utf8_however_odd(text, tmp_path):
    (tmp_path / "a.txt").write_bytes(text.encode())
    assert read_text(tmp_path / "a.txt") == text


@pytest.mark.parametrize("text", ["The café is in Zürich. ", "Москва — столица России. ", "東京は日本の首都です。"])
@pytest.mark.parametrize("damage", [b"\xff", b"\x92", "東".encode()[:2]])
def test_a_damaged_byte_in_utf8_is_named_and_garbles_nothing(text, damage, tmp_path):
    (tmp_path / "a.txt").write_bytes(f"{text}Here".encode() + damage + f" {text}".encode())
    with pytest.raises(ValueError, match=r"the byte after '.*Here' is not valid"):
        read_text(tmp_path / "a.txt", "utf-8")


def test_a_named_encoding_overrules(tmp_path):
    (tmp_path / "a.txt").write_bytes("świeca".encode("iso8859_2"))
    assert read_text(tmp_path / "a.txt", "iso-8859-2") == "świeca"
    (tmp_path / "a.txt").write_bytes("Praha\nčaj".encode("cp1250"))
    assert read_text(tmp_path / "a.txt", "windows-1250") == "Praha\nčaj"
    with pytest.raises(ValueError, match=r"the byte after 'Praha\\n' is not valid"):
        read_text(tmp_path / "a.txt", "utf8")
    with pytest.raises(ValueError, match="--encoding klingon is not known"):
        read_text(tmp_path / "a.txt", "klingon")
    (tmp_path / "a.txt").write_bytes("čaj".encode("utf-8-sig"))
    assert read_text(tmp_path / "a.txt", "UTF8") == "čaj"
