"""A user's own class on a converted encoder: docs/own-head.md, and the ways in which such a class could be lost."""

import contextlib
import re
import shlex
import shutil
import sys
from pathlib import Path

import peft
import pytest
import tiny
import torch
import transformers
from test_models import Largest
from tiny import close, run
from torch import nn

import longconvert
from longconvert.checkpoints.checkpoint import Checkpoint
from longconvert.cli.models import app

DOCS = Path(__file__).parents[2] / "docs"
SOURCE = "distilbert/distilroberta-base"


def run_page(name):
    """Runs a page's code in the working directory, and returns its variables."""
    variables = {"__name__": __name__}
    text = (DOCS / name).read_text(encoding="utf-8")
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
        if language == "sh":
            for line in block.splitlines():
                app(shlex.split(line)[1:], standalone_mode=False)
        elif block.startswith("# hotpot.py"):
            Path("hotpot.py").write_text(block)
        else:
            exec(block, variables)
    return variables


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    tiny.save(tiny.source("roberta", "MaskedLM", max_position_embeddings=514), folder / SOURCE)
    shutil.copytree(DOCS / "examples", folder / "docs/examples")
    with contextlib.chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(folder / "modules"))
        yield run_page("own-head.md") | {"folder": folder}
    sys.modules.pop("hotpot")


def long_batch():
    inputs = tiny.batch([700, 90])
    inputs["input_ids"] %= 200  # The page fits the embeddings to the tokenizer.
    inputs["attention_mask"][:, [0, 50]] = 2
    return inputs


def test_a_longer_conversion_keeps_the_class_and_all_its_weights(page):
    longer = transformers.AutoModel.from_pretrained(page["folder"] / "hotpot-8192", trust_remote_code=True)
    assert (type(longer).__name__, longer.config.longconvert["max_length"]) == ("HotpotModel", 8192)
    close(longer(**long_batch()), page["model"].eval()(**long_batch()), 1e-6)


PULL = """
import peft, torch, transformers
model = transformers.AutoModel.from_pretrained("me/hotpot", trust_remote_code=True)
inputs, expected = torch.load("case.pt")
torch.testing.assert_close(model(**inputs), expected)
assert any("query_global.lora_A" in name for name in peft.get_peft_model(model, peft.LoraConfig()).state_dict())
"""


def test_a_pushed_head_gives_the_same_outputs_in_a_new_process_without_longconvert(page, hub, python, tmp_path):
    longconvert.push(page["folder"] / "hotpot", "me/hotpot")
    with torch.no_grad():
        torch.save((long_batch(), page["model"].eval()(**long_batch())), tmp_path / "case.pt")
    python(PULL, HF_HOME=str(tmp_path / "home"), **hub.environment)


def test_a_users_class_is_never_replaced_by_the_standard_one_unasked(page, tmp_path):
    folder = page["folder"] / "hotpot"
    with pytest.raises(ValueError, match=r"hotpot\.HotpotModel"):
        transformers.AutoModel.from_pretrained(folder)
    with pytest.raises(ValueError, match="class of its own"):
        Checkpoint(folder).require_trained()
    with pytest.raises(ValueError, match="HotpotModel"):
        longconvert.export(folder, tmp_path / "exported", to="transformers")
    longconvert.LongRobertaModel.from_pretrained(folder).save_pretrained(tmp_path / "standard")
    assert type(transformers.AutoModel.from_pretrained(tmp_path / "standard")) is longconvert.LongRobertaModel


@pytest.mark.parametrize("base", ["LongRobertaModel", "LongRobertaForTokenClassification"])
def test_a_saved_subclass_is_refused_though_it_was_not_registered(base, mlm_model, tmp_path):
    own = type("MyModelForTokenClassification", (getattr(longconvert, base),), {})
    tiny.save(own(transformers.AutoConfig.from_pretrained(mlm_model)), tmp_path / "own")
    (tmp_path / "letter.txt").write_text(tiny.text(20))
    with pytest.raises(ValueError, match="class of its own, MyModelForTokenClassification"):
        longconvert.predict(tmp_path / "own", tmp_path / "letter.txt")


@pytest.mark.parametrize("pin", ["0123abc", None])
def test_the_pin_of_a_users_code_is_kept(pin, page, monkeypatch):
    asked = []

    def load(*_, **options):
        asked.append(options["code_revision"])
        return page["HotpotModel"]

    monkeypatch.setattr("longconvert.extensions.methods.get_class_from_dynamic_module", load)
    transformers.AutoModel.from_pretrained(page["folder"] / "hotpot", trust_remote_code=True, code_revision=pin)
    assert asked == [pin]


def test_the_lora_recipe_adapts_the_global_projections(page):
    trained = {name for name, weight in page["adapted"].named_parameters() if weight.requires_grad}
    assert any("query_global.lora_A" in name for name in trained)


def test_the_swapped_layers_are_a_converted_models_at_a_linear_cost(page):
    source = transformers.AutoModel.from_pretrained(page["folder"] / SOURCE)
    expected = longconvert.convert_model(source, window=128, dense_up_to=0)
    inputs = tiny.batch([500, 90])
    inputs["attention_mask"][:, [3, 60]] = 2
    close(run(page["longformer"], inputs), run(expected, inputs))
    config = tiny.source(max_position_embeddings=4002).config
    with Largest() as largest:
        run(page["Longformer"](config), tiny.batch([4000, 20]))
    assert largest.elements < 4000**2 / 4


def test_the_porting_page_runs_as_written(page):
    output = run_page("porting.md")["output"]
    assert (output.attentions[0].shape, output.global_attentions[0].shape) == ((1, 4, 1000, 260), (1, 4, 1000, 3))


class AutoEncoderHead(transformers.RobertaPreTrainedModel):
    def __init__(self, config):
        super().__init__(config)
        self.roberta = transformers.AutoModel.from_config(config)
        self.post_init()


@pytest.mark.parametrize("dense", [AutoEncoderHead, transformers.RobertaForMaskedLM, transformers.LongformerModel])
def test_a_dense_class_refuses_a_converted_checkpoint(dense, mlm_model):
    with pytest.raises(ValueError, match="a dense class cannot run it"):
        dense.from_pretrained(mlm_model)


class Reader(transformers.RobertaForQuestionAnswering):
    def __init__(self, config):
        super().__init__(config)
        self.extra = nn.Linear(2, 3)

    def forward(self, input_ids, attention_mask):
        output = super().forward(input_ids, attention_mask)
        return self.extra(torch.stack([output.start_logits, output.end_logits], -1))


class Projected(transformers.BertModel):
    def __init__(self, config):
        super().__init__(config)
        self.extra = nn.Linear(config.hidden_size, 3)

    def forward(self, input_ids, attention_mask):
        return self.extra(super().forward(input_ids, attention_mask).last_hidden_state)


class TwoEncoders(transformers.BertPreTrainedModel):
    def __init__(self, config):
        super().__init__(config)
        self.query = transformers.BertModel(config)
        self.document = transformers.BertModel(config)

    def forward(self, input_ids, attention_mask):
        return self.query(input_ids, attention_mask)[0] * self.document(input_ids, attention_mask)[0]


@pytest.mark.parametrize(("model_class", "family"), [(Reader, "roberta"), (Projected, "bert"), (TwoEncoders, "bert")])
def test_convert_model_keeps_a_users_class_and_layers(model_class, family):
    source = model_class(tiny.source(family).config).eval()
    converted = tiny.convert(source)
    assert isinstance(converted, model_class)
    close(converted(**tiny.batch([30])), source(**tiny.batch([30])))
    assert not {weight.data_ptr() for weight in source.parameters()} & {w.data_ptr() for w in converted.parameters()}
    longer = tiny.convert(converted, max_length=300)
    close(longer(**tiny.batch([150])), converted(**tiny.batch([150])))
    longer.config.longconvert["window"] = 4
    assert not torch.allclose(longer(**tiny.batch([150])), converted(**tiny.batch([150])))


@pytest.mark.parametrize("classifier", [nn.Sequential(nn.Linear(32, 8), nn.Tanh(), nn.Linear(8, 2)), nn.Linear(32, 5)])
def test_convert_model_keeps_layers_that_were_put_into_a_standard_class(classifier):
    source = tiny.source("bert", "SequenceClassification")
    source.classifier = classifier
    close(run(tiny.convert(source), tiny.batch([30])), run(source, tiny.batch([30])))


def test_convert_finds_the_standard_head_of_a_subclass(tmp_path):
    source = Reader(tiny.source().config)
    report = longconvert.convert(tiny.save(source, tmp_path / "source"), tmp_path / "long")
    assert report.architecture == "LongRobertaForQuestionAnswering"
    converted = type(tiny.convert(source)).from_pretrained(tmp_path / "long")
    close(converted(**tiny.batch([30])), source.eval()(**tiny.batch([30])))


def test_a_subclass_that_is_named_like_a_stock_head_converts(tmp_path):
    folder = tiny.save(tiny.source("roberta", "SequenceClassification"), tmp_path / "source")
    tiny.edit_config(folder, architectures=["RobertaForMultiLabelClassification"])
    assert longconvert.convert(folder, tmp_path / "long").architecture == "LongRobertaForSequenceClassification"


def test_frozen_weights_stay_frozen_and_an_adapter_is_refused():
    source = tiny.source("bert", "TokenClassification")
    source.bert.embeddings.requires_grad_(False)
    source.bert.encoder.layer[0].requires_grad_(False)
    for name, weight in tiny.convert(source).named_parameters():
        assert weight.requires_grad != name.startswith(("bert.embeddings.", "bert.encoder.layer.0.")), name
    adapted = peft.get_peft_model(source, peft.LoraConfig())
    for model in (adapted, adapted.get_base_model()):
        with pytest.raises(ValueError, match="merge the adapter first"):
            tiny.convert(model)
    tiny.convert(adapted.merge_and_unload())
