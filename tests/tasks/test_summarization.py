"""Summarization."""

import json
import shutil

import examples
import pytest
import tiny
import transformers
from examples import SUMMARIES, THOROUGH
from rouge_score.rouge_scorer import RougeScorer
from tokenizers import decoders

import longconvert
from longconvert.modeling.windowing.windows import Windower
from longconvert.tasks.summarization.scoring import METRICS, rouge_outcomes

UNSEEN = examples.summaries(3, seed=1)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("summarizer")
    model = tiny.checkpoint(folder, "bart", "Seq2SeqLM", {"init_std": 0.1, "dropout": 0.0})
    tokenizer = tiny.tokenizer("bpe")
    tokenizer.backend_tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save_pretrained(model)
    options = THOROUGH | {"max_steps": 60, "learning_rate": 1e-2, "per_device_train_batch_size": 6, "eval_data": UNSEEN}
    report = longconvert.train_summarize(model, folder / "tuned", examples.summaries(6), prefix="which:", **options)
    return folder / "tuned", report


def summarize(model, rows, folder, **options):
    return longconvert.predict(model, tiny.write_lines(folder / "inputs.jsonl", rows), **options).records


def test_each_document_gets_its_summary_and_the_prefix_is_saved(tuned, tmp_path):
    folder, report = tuned
    records = summarize(folder, UNSEEN, tmp_path)
    assert [record["summary"] for record in records] == list(SUMMARIES.values())
    assert not any(record["truncated"] for record in records)
    assert report.metrics["rouge2"] == 100
    saved = transformers.AutoConfig.from_pretrained(folder).task_specific_params
    assert saved["summarization"] == {"prefix": "which: "}
    assert "'which: ' + text" in tiny.snippet(folder)


def test_scores_are_rouge_scores(tuned, tmp_path, cli):
    reference = "Bridges over a winter's river, in 1999."
    data = tiny.write_lines(tmp_path / "data.jsonl", [UNSEEN[0] | {"summary": reference}])
    flags = ["--data", data, "--baseline", tuned[0].with_name("source"), "--max-new-tokens", 12, "--json"]
    report = cli("evaluate", "summarize", tuned[0], *flags).json
    expected = RougeScorer(METRICS, use_stemmer=True).score(reference, SUMMARIES["copper"])
    assert [report[name] for name in METRICS] == pytest.approx([100 * expected[name].fmeasure for name in METRICS])
    assert report["rouge1"] > 50 > report["baseline"]["chunks"]["rouge1"]


@pytest.mark.parametrize(
    ("reference", "half_right"),
    [
        ("Река течёт на север", "река течёт очень быстро"),
        ("河流向北", "河流很快"),
        ("नदी उत्तर को बहती", "नदी उत्तर में है"),
        ("النهر يجري نحو الشمال", "النهر يجري بسرعة كبيرة"),
    ],
)
def test_rouge_counts_the_words_of_any_script(reference, half_right):
    same, other = rouge_outcomes([reference, half_right], [reference] * 2)
    assert same.details == dict.fromkeys(METRICS, 100)
    assert other.details == pytest.approx({"rouge1": 50, "rouge2": 100 / 3, "rougeL": 50})


@pytest.mark.parametrize(
    "saved",
    [
        {"max_new_tokens": 25, "forced_eos_token_id": None},
        {"max_length": 60, "min_new_tokens": 30, "forced_eos_token_id": None},
        {"num_return_sequences": 2, "num_beams": 2},
    ],
)
def test_the_flag_overrules_saved_settings_and_a_cut_summary_is_marked(saved, tuned, tmp_path):
    path = shutil.copytree(tuned[0], tmp_path / "model") / "generation_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | saved))
    (record,) = summarize(tmp_path / "model", UNSEEN[:1], tmp_path, max_new_tokens=4)
    assert record["truncated"]
    assert 0 < len(tiny.tokenizer("bpe").tokenize(record["summary"])) < 4
    assert longconvert.evaluate_summarize(tmp_path / "model", UNSEEN[:1], max_new_tokens=4).truncated == 1


def test_a_longer_document_is_read_whole(tuned, tmp_path, monkeypatch):
    read = []
    window = Windower.window
    monkeypatch.setattr(Windower, "window", lambda *given: read.append(window(*given)) or read[-1])
    (record,) = summarize(tuned[0], [{"text": "hill " * 300 + "copper"}], tmp_path)
    assert record["summary"] in SUMMARIES.values()
    assert max(window["first"] + window["size"] for window in read) > 300


def test_an_encoder_is_refused(mlm_model):
    with pytest.raises(ValueError, match="no encoder-decoder"):
        longconvert.evaluate_summarize(mlm_model, examples.summaries())


@pytest.mark.parametrize(("summary", "count", "first"), [("p < 0.05", 1, "<"), ("river Łukasz {a}", 3, "Ł")])
def test_training_counts_the_characters_that_the_summaries_lose(summary, count, first, tmp_path, caplog):
    model = tiny.save(tiny.source("t5", "Seq2SeqLM"), tmp_path / "t5", "sentencepiece")
    rows = [{"text": "river hill", "summary": text} for text in ("the stone", summary)]
    report = longconvert.train_summarize(model, tmp_path / "tuned", rows, **examples.QUICK | {"max_steps": 1})
    assert report.notes["summary_characters_lost"] == {"count": count, "example": f"'{first}' in summary 2"}
    assert f"lose {count} characters" in caplog.text
