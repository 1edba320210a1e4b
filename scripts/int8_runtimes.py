"""Times the converted model in int8 beside its source over chunks, in int8 on ONNX Runtime and on OpenVINO.

Both runtimes get their makers' recipe for a Transformer. It needs the `onnx` extra, and `pip install openvino nncf`.
Uninstall `openvino-telemetry` afterwards, or they may send usage statistics.
The exports are kept in FOLDER, and are made again only if they are not there.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnxruntime
import openvino
import torch
from transformers import RobertaConfig, RobertaModel

from longconvert.benchmarking.cases import Batch, Case, batches_of
from longconvert.benchmarking.systems import prepare


class Encoder(torch.nn.Module):
    """The exporter passes every argument of `forward` by position, which a Transformers model does not take."""

    def __init__(self, config: RobertaConfig) -> None:
        super().__init__()
        self.model = RobertaModel(config, add_pooling_layer=False)
        self.model.set_attn_implementation("eager")  # The form whose attention both runtimes recognize and fuse.

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        states = self.model.embeddings(input_ids)
        return self.model.encoder(states, (1.0 - attention_mask[:, None, None].float()) * -10000.0)[0]


def export(config: RobertaConfig, chunks: list[Batch], folder: Path) -> None:
    import nncf
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    folder.mkdir(parents=True, exist_ok=True)
    plain, fused = folder / "fp32.onnx", folder / "fused.onnx"
    model = Encoder(config).eval()
    ids = chunks[0]["input_ids"][:2]
    names = ["input_ids", "attention_mask"]
    axes = {name: {0: "batch", 1: "tokens"} for name in names}
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    torch.onnx.export(model, (), plain, kwargs=inputs, input_names=names, dynamic_axes=axes, dynamo=False)

    optimized = optimize_model(str(plain), "bert", config.num_attention_heads, config.hidden_size)
    print("Fused for ONNX Runtime:", {name: n for name, n in optimized.get_fused_operator_statistics().items() if n})
    optimized.save_model_to_file(str(fused))
    quantize_dynamic(fused, folder / "int8.onnx", extra_options={"DefaultTensorType": 1})

    samples = nncf.Dataset([{name: tensor.numpy() for name, tensor in inputs.items()}])
    quantized = nncf.quantize(openvino.Core().read_model(plain), samples, model_type=nncf.ModelType.TRANSFORMER)
    openvino.save_model(quantized, folder / "int8.xml")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--length", type=int, default=4096)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--processor-time", action="store_true", help="For one thread on a busy machine.")
    arguments = parser.parse_args()

    config = RobertaConfig(num_hidden_layers=arguments.layers, max_position_embeddings=514, type_vocab_size=1)
    chunks = batches_of(Case("chunks", arguments.length, "forward", {}), config, step=0)
    folder = arguments.folder / f"{arguments.layers}-layers"
    if not (folder / "int8.xml").exists():
        export(config, chunks, folder)

    threads = torch.get_num_threads()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Or else it slows the next in turn.
    session = onnxruntime.InferenceSession(folder / "int8.onnx", options)
    compiled = openvino.Core().compile_model(folder / "int8.xml", "CPU", {"INFERENCE_NUM_THREADS": threads})
    # A runtime may be faster on one chunk at a time than on a batch, so both are timed.
    batches = [batch["input_ids"].numpy() for batch in chunks]
    singles = [ids[None] for batch in batches for ids in batch]

    def over(run: Callable[[dict], object], calls: list) -> None:
        for ids in calls:
            run({"input_ids": ids, "attention_mask": ids * 0 + 1})

    ours = prepare(Case("longformer", arguments.length, "forward", config.to_dict(), precision="int8"))
    systems: dict[str, Callable[[], None]] = {"converted": partial(ours.run, ours.inputs(0))}
    for name, run in (("ONNX Runtime", partial(session.run, None)), ("OpenVINO", compiled)):
        systems[f"{name}, in batches"] = partial(over, run, batches)
        systems[f"{name}, one by one"] = partial(over, run, singles)

    clock = time.process_time if arguments.processor_time else time.perf_counter
    seconds: dict[str, list[float]] = {name: [] for name in systems}
    for _ in range(1 + arguments.repeats):
        for name, step in systems.items():
            began = clock()
            step()
            seconds[name].append(clock() - began)
    medians = {name: statistics.median(times[1:]) for name, times in seconds.items()}
    for name, median in medians.items():
        print(f"{name:26} {median:.3f} s  {median / medians['converted']:.2f}")


if __name__ == "__main__":
    main()
