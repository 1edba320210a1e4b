"""To ONNX, in fp32 and in int8."""

import pytest
import tiny
import torch
from tiny import close

import longconvert

runtime = pytest.importorskip("onnxruntime")


def with_globals(lengths, left=False, every=13):
    inputs = tiny.batch(lengths, left)
    return inputs | {"global_attention_mask": (torch.arange(max(lengths)) % every == 3) * inputs["attention_mask"]}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("family", "head", "layers", "settings"),
    [
        slow("bert", "", 2, {"attention": "bigbird", "random_bias": -1.0}),
        ("bert", "", 1, {"attention": "bigbird", "block_size": 8, "random_bias": -1.0}),
        ("roberta", "QuestionAnswering", 1, {}),
        slow("distilbert", "MultipleChoice", 1, {"dilation": [[1, 2, 2, 1]]}),
        slow("mpnet", "", 1, {}),
        slow("deberta-v2/v3", "TokenClassification", 1, {}),
        slow("gpt2", "CausalLM", 1, {}),
        slow("albert", "", 1, {"attention": "linear"}),
        slow("albert", "", 1, {"attention": "linear", "linear_window": 8}),
    ],
)
def test_onnx_is_right_at_any_shape(family, head, layers, settings, tmp_path):
    depth = {"distilbert": "n_layers", "gpt2": "n_layer"}.get(family, "num_hidden_layers")
    model = tiny.unlike(tiny.convert(tiny.source(family, head, **{depth: layers}), max_length=4096, **settings))
    report = longconvert.export(tiny.save(model, tmp_path / "long"), tmp_path / "onnx", "onnx")
    session = runtime.InferenceSession(tmp_path / "onnx/model.onnx")
    assert [item.name for item in session.get_inputs()] == report["inputs"]
    assert ("token_type_ids" in report["inputs"]) == (family in ("bert", "albert"))
    assert b".py" not in (tmp_path / "onnx/model.onnx").read_bytes()
    for lengths, left, every in (
        ([17], False, 2),
        ([500, 20, 333], True, 5),
        ([1333, 64], False, 99),
        ([4096], False, 999),
    ):
        inputs = with_globals(lengths, left, every)
        inputs |= dict.fromkeys(report["inputs"][3:], 0 * inputs["input_ids"])
        inputs = {name: value[None] if head == "MultipleChoice" else value for name, value in inputs.items()}
        with torch.no_grad():
            expected = model(**inputs)
        results = session.run(None, {name: value.numpy() for name, value in inputs.items()})
        for name, result in zip(report["outputs"], results, strict=True):
            close(torch.from_numpy(result), expected[name])
    assert report["outputs"] == [name for name, value in expected.items() if isinstance(value, torch.Tensor)]


@pytest.mark.parametrize("family", ["roberta", slow("gpt2"), slow("deberta-v2/v3")])
def test_int8_is_close_in_standard_operators_and_scaled_by_token(family, tmp_path):
    import onnx

    model = tiny.convert(tiny.source(family, **{"n_layer" if family == "gpt2" else "num_hidden_layers": 1}))
    report = longconvert.export(tiny.save(model, tmp_path / "long"), tmp_path / "onnx", "onnx", precision="int8")
    assert report["precision"] == "int8" and all(0 < check["difference"] < 0.06 for check in report["checks"])
    graph = onnx.load(tmp_path / "onnx/model.onnx")
    onnx.checker.check_model(graph)
    assert {node.domain for node in graph.graph.node} == {""}
    assert sum(node.op_type == "MatMulInteger" for node in graph.graph.node) >= 4

    session, inputs = runtime.InferenceSession(tmp_path / "onnx/model.onnx"), with_globals([150, 150])
    together, alone = (
        session.run(None, {name: value[:count].numpy() for name, value in inputs.items()})[0][0] for count in (2, 1)
    )
    close(together, alone, 1e-5)


def test_a_precision_that_the_form_lacks_is_refused(mlm_model, tmp_path):
    for to, precision in (("transformers", "int8"), ("onnx", "bf16")):
        with pytest.raises(ValueError, match=f"to {to} is in fp32"):
            longconvert.export(mlm_model, tmp_path / "out", to, precision=precision)
