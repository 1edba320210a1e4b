"""Bytes become text."""

import pytest

from longconvert.data.files import read_text

WESTERN = [
    "„Spaß“",
    "«\xa0café\xa0»",
    "Müller",
    "naïve",
    "Er sagte: „Spaß“ muss sein. Größe, Übung und Äpfel gehören dazu.",
    "Voilà, très bien: où est le château? Ça coûte cher, et l'élève était déjà là.",
    "El niño comió mañana. ¿Qué pasó? ¡Sí, está aquí!",
    "It costs £5 or €6 \u2013 “cheap”, isn\u2019t it…",
    "Blåbærsyltetøy på øya",
]
REGIONAL = [
    ("Москва — столица России. Там живёт более двенадцати миллионов человек.", "cp1251"),
    ("Москва столица России. Там живет более двенадцати миллионов человек.", "koi8_r"),
    ("Zażółć gęślą jaźń. Książka leży na półce, a świeca stoi między oknem a łóżkiem.", "iso8859_2"),
    ("東京は日本の首都であり、多くの人が住んでいます。カフェは駅の近くにあります。", "shift_jis"),
    ("北京是中国的首都。这里有很多人。它也是全国的政治和文化中心。", "gbk"),
    ("서울은 대한민국의 수도입니다. 많은 사람이 살고 있습니다.", "cp949"),
]


@pytest.mark.parametrize(("text", "encoding"), [*((text, "cp1252") for text in WESTERN), *REGIONAL])
@pytest.mark.parametrize("before", ["", "Plain words, line after line.\n" * 5000], ids=["alone", "late"])
def test_an_older_encoding_is_recognised_and_named(text, encoding, before, tmp_path):
    (tmp_path / "a.txt").write_bytes((before + text).encode(encoding))
    with pytest.warns(UserWarning, match=r"a\.txt is not UTF-8.*--encoding"):
        assert read_text(tmp_path / "a.txt") == before + text


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("text", ["Plain words.\r\n", "The café is in Zürich.", "Привет, мир! 👩‍🔬\n" * 900], ids=len)
def test_unicode_is_read_without_a_warning(text, encoding, tmp_path):
    (tmp_path / "a.txt").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a.txt") == text


@pytest.mark.parametrize(
    "text", ["@@##$$é±±±§§§¶¶ ÃÂÃÂ", "a" + "東京" * 9000, 'charset="cp1251" é', "\x1b[0m b"], ids=len
)
def test_valid_utf8_is_utf8_however_odd(text, tmp_path):
    (tmp_path / "a.txt").write_bytes(text.encode())
    assert read_text(tmp_path / "a.txt") == text


@pytest.mark.filterwarnings("error")
def test_a_named_encoding_overrules(tmp_path):
    (tmp_path / "a.txt").write_bytes("Praha\nčaj".encode("cp1250"))
    assert read_text(tmp_path / "a.txt", "windows-1250") == "Praha\nčaj"
    with pytest.raises(ValueError, match="line 2: a byte is not valid UTF-8"):
        read_text(tmp_path / "a.txt", "utf8")
    with pytest.raises(ValueError, match="--encoding klingon is not known"):
        read_text(tmp_path / "a.txt", "klingon")
    (tmp_path / "a.txt").write_bytes("čaj".encode("utf-8-sig"))
    assert read_text(tmp_path / "a.txt", "UTF8") == "čaj"
