"""Which parameters a run trains: LoRA, positions alone, added tokens and the global projections."""

import shutil

import examples
import pytest
import tiny
import torch
import transformers
from examples import QUICK, changed, weights
from tiny import close

import longconvert
from longconvert.checkpoints.checkpoint import Checkpoint

TEXTS = examples.texts(10)


@pytest.mark.parametrize("family", ["roberta", "distilbert", "deberta-v2/v3"])
def test_lora_trains_global_projections_and_positions_and_merges(family, tmp_path):
    model = tiny.checkpoint(tmp_path, family, "MaskedLM")
    longconvert.train_qa(model, tmp_path / "tuned", tiny.qa_rows(4), lora=True, **QUICK)
    moved = " ".join(changed(model, tmp_path / "tuned"))
    assert "_global.weight" in moved
    assert ("position_embeddings" in moved) == (family != "deberta-v2/v3")
    assert "word_embeddings" not in moved
    assert not list((tmp_path / "tuned").glob("adapter*"))
    _, info = transformers.AutoModelForQuestionAnswering.from_pretrained(tmp_path / "tuned", output_loading_info=True)
    assert not any(info.values())


@pytest.mark.parametrize("task", ["classify", "embed"])
def test_a_lora_checkpoint_is_evaluated_and_pushed_as_the_merged_model(task, example_for, hub, tmp_path):
    model, data = example_for(task)
    getattr(longconvert, f"train_{task}")(model, tmp_path / "tuned", data, lora=True, **QUICK)
    evaluate = getattr(longconvert, f"evaluate_{task}")
    checkpoint = tmp_path / "tuned/checkpoint-2"
    assert (checkpoint / "adapter_config.json").exists()
    assert evaluate(checkpoint, data) | {"seconds": 0} == evaluate(tmp_path / "tuned", data) | {"seconds": 0}
    longconvert.push(checkpoint, "me/model")
    assert not any(str(model).encode() in content for content in hub.repos["me/model"].values())
    (tmp_path / "model.safetensors").write_bytes(hub.repos["me/model"]["model.safetensors"])
    pushed = weights(tmp_path)
    for name, tensor in weights(tmp_path / "tuned").items():
        if "_global" not in name and "pooler" not in name:
            close(pushed[name], tensor, 1e-6)


def test_adapters_from_a_users_own_script_open_unless_their_head_is_missing(mlm_model, tmp_path):
    peft = pytest.importorskip("peft")
    for task_type in ("QUESTION_ANS", None):
        model = transformers.AutoModelForQuestionAnswering.from_pretrained(mlm_model)
        peft.get_peft_model(model, peft.LoraConfig(task_type=task_type)).save_pretrained(tmp_path / str(task_type))
    assert longconvert.evaluate_qa(tmp_path / "QUESTION_ANS", tiny.qa_rows(2))["examples"] == 2
    with pytest.raises(ValueError, match="qa_outputs"):
        longconvert.evaluate_qa(tmp_path / "None", tiny.qa_rows(2))


@pytest.mark.parametrize("lora", [False, True])
def test_added_tokens_get_embeddings_that_train(lora, mlm_model, tmp_path):
    model = shutil.copytree(mlm_model, tmp_path / "model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    tokenizer.add_tokens([f"[{number}]" for number in range(tiny.VOCABULARY + 2 - len(tokenizer))])
    tokenizer.save_pretrained(model)
    marker = tokenizer.convert_ids_to_tokens(tiny.VOCABULARY + 1)
    rows = [row | {"text": f"{marker} {row['text']}"} for row in examples.labelled(4)]
    longconvert.train_classify(model, tmp_path / "tuned", rows, lora=lora, save_steps=1, **QUICK | {"weight_decay": 0})
    tables = []
    for folder in ("tuned/checkpoint-1", "tuned"):
        loaded, _ = Checkpoint(tmp_path / folder).load()
        tables.append(loaded.get_input_embeddings().weight)
    assert (tables[0] != tables[1]).any(1)[tiny.VOCABULARY :].tolist() == [False, True]


@pytest.mark.parametrize("lora", [False, True])
def test_a_ragged_global_mask_column_reaches_the_model(lora, tmp_path):
    model, tokenizer = tiny.convert(tiny.source("bert", "QuestionAnswering"), global_tokens="none"), tiny.tokenizer()
    if lora:
        peft = pytest.importorskip("peft")
        model = peft.get_peft_model(model, peft.LoraConfig(target_modules=["value_global"]))
    before = {
        name: value.clone() for name, value in model.named_parameters() if "layer.0" in name and "value_global" in name
    }
    features = longconvert.qa_features(longconvert.read_qa(tiny.qa_rows(4)), tokenizer, max_length=200)
    features = features.add_column("global_attention_mask", [[1, 1] + [0] * (n - 2) for n in features["length"]])
    arguments = transformers.TrainingArguments(tmp_path, use_cpu=True, save_strategy="no", **QUICK)
    transformers.Trainer(model, arguments, longconvert.QACollator(tokenizer), features).train()
    assert any(not torch.equal(model.get_parameter(name), value) for name, value in before.items())


def test_only_the_new_positions_train(mlm_model, tmp_path):
    longconvert.train_mlm(mlm_model, tmp_path / "tuned", TEXTS, only_positions=True, **QUICK)
    name = "roberta.embeddings.position_embeddings.weight"
    assert changed(mlm_model, tmp_path / "tuned") == {name}
    moved = (weights(mlm_model)[name] != weights(tmp_path / "tuned")[name]).any(1)
    assert moved.tolist() == [False] * 34 + [True] * 96


def test_unused_global_projections_are_copied_again(tmp_path):
    model = tiny.checkpoint(tmp_path, "roberta", "MaskedLM", global_tokens="none")
    longconvert.train_mlm(model, tmp_path / "tuned", TEXTS, **QUICK)
    after = weights(tmp_path / "tuned")
    assert all(torch.equal(value, after[name.replace("_global", "")]) for name, value in after.items())
    assert any("_global" in name for name in changed(model, tmp_path / "tuned"))


def test_the_last_layers_global_projections_follow_the_local_ones_in_mlm(mlm_model, tmp_path):
    options = QUICK | {"train_sampling_strategy": "group_by_length"}
    longconvert.train_mlm(mlm_model, tmp_path / "tuned", TEXTS, **options)
    after = weights(tmp_path / "tuned")
    name = "roberta.encoder.layer.{}.attention.self.value{}.weight"
    assert [torch.equal(after[name.format(i, "")], after[name.format(i, "_global")]) for i in (0, 1)] == [False, True]
    longconvert.train_qa(tmp_path / "tuned", tmp_path / "qa", tiny.qa_rows(2), **QUICK)
    card = (tmp_path / "qa/README.md").read_text()
    assert card.index("for fill-mask") < card.index("for question-answering")


def test_trained_global_projections_are_not_copied_over(tmp_path):
    """Packed short documents have separators, so that tokens which are predicted are global."""
    model = tiny.checkpoint(tmp_path, "roberta", "MaskedLM", global_tokens="question")
    texts = [{"text": tiny.text(20, seed)} for seed in range(30)]
    longconvert.train_mlm(model, tmp_path / "tuned", texts, **QUICK | {"learning_rate": 1e-2})
    close(weights(tmp_path / "tuned"), weights(tmp_path / "tuned/checkpoint-2"), 0)
