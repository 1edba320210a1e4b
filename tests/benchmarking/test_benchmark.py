"""The `benchmark` command. Nothing here depends on how long anything takes."""

import pytest
import tiny
import torch
from transformers import RobertaConfig

from longconvert.backends.cpu.library import library
from longconvert.benchmarking import systems, worker
from longconvert.benchmarking.cases import MODES, PATTERNS, PEERS, Case, batches_of
from longconvert.benchmarking.systems import prepare, system_config

CONFIG = RobertaConfig(**tiny.CONFIGS["roberta"] | {"num_hidden_layers": 1}, vocab_size=tiny.VOCABULARY).to_dict()


def test_the_benchmark_draws_its_results_and_reports_running_out_of_memory(mlm_model, tmp_path, cli):
    flags = ["--lengths", "8192", "--modes", "training", "--repeats", 1, "--layers", 1, "--memory-limit", 1, "--json"]
    flags += ["--device", "cpu", "--systems", "model,dense", "--plot", tmp_path / "speed.png"]
    ours, dense = cli("benchmark", mlm_model, *flags).json["results"]
    assert ours["tokens_per_second"] == pytest.approx(8192 / ours["seconds"])
    assert ours["backend"] == ("cpu" if library() else "sdpa")
    assert dense["error"] == "out of memory"
    assert (tmp_path / "speed.png").exists()
    assert "--overwrite" in cli("benchmark", mlm_model, *flags, status=1).err


@pytest.mark.parametrize("name", [*PATTERNS, *PEERS, "sdpa", "padded-batch", "one-by-one"])
def test_every_system_takes_a_step_on_mixed_lengths(name):
    system = prepare(Case(name, 900, "update", CONFIG, batch_size=2, mixed_lengths=True))
    if name == "floor":
        assert system.time_factor(0) != system.time_factor(1)
        return
    weight = system.model.embeddings.LayerNorm.weight
    before = weight.clone()
    system.run(system.inputs(0))
    assert not weight.equal(before)


@pytest.mark.parametrize("mode", MODES[:2])
def test_a_precision_applies_to_the_peers_too(mode):
    prepared = [prepare(Case(name, 600, mode, CONFIG, precision="bf16")) for name in ("longformer", "chunks", "fp32")]
    assert [system.precision for system in prepared] == ["bf16", "bf16", "fp32"]


@pytest.mark.parametrize(("name", "mode"), [("triton", "forward"), ("flex_attention", "training")])
def test_a_system_is_labelled_by_the_back_end_that_ran(name, mode, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    system = prepare(Case(name, 600, mode, CONFIG))
    system.run(system.inputs(0))
    assert system.backends == {"sdpa"}


@pytest.mark.parametrize("mode", MODES[:2])
def test_dense_flash_gives_its_kernel_half_precision_and_the_sequences_bounds(mode, monkeypatch):
    calls = []

    def stand_in(query, key, value, bounds, *_):
        calls.append((query.dtype, bounds.diff().tolist()))
        return query + key + value

    monkeypatch.setattr("torch.nn.attention.varlen.varlen_attn", stand_in)
    case = Case("dense-flash", 300, mode, CONFIG, batch_size=2, mixed_lengths=True, precision="bf16")
    system = prepare(case)
    system.run(system.inputs(0))
    assert calls == [(torch.bfloat16, case.lengths(0))]


@pytest.mark.skipif(not systems.has_onednn(), reason="needs torch's oneDNN")
@pytest.mark.parametrize("fastest", [systems.onednn_linear, torch.nn.functional.linear])
def test_the_lower_bound_takes_the_fastest_library(fastest, monkeypatch):
    monkeypatch.setattr(systems.Floor, "_best_seconds", lambda _, linear: 1 if linear is fastest else 2)
    assert prepare(Case("floor", 600, "forward", CONFIG)).linear is fastest


def test_the_clock_waits_for_the_cases_own_device(monkeypatch):
    devices = []
    monkeypatch.setattr(torch.accelerator, "synchronize", devices.append)
    worker._now("cuda:1")
    assert devices == ["cuda:1"]


@pytest.mark.parametrize("length", [100, 512, 513, 608, 4096])
def test_chunks_cover_the_text_once_but_for_their_overlap(length):
    batches = batches_of(Case("chunks", length, "forward", {}), RobertaConfig(), step=0)
    chunks = [len(ids) for batch in batches for ids in batch["input_ids"]]
    assert sum(chunks) - (32 + 128) * (len(chunks) - 1) == length
    assert max(chunks) <= (384 if length > 512 else 512)


def test_modernbert_is_of_base_size_beside_twelve_layers():
    config = system_config(Case("modernbert", 4096, "forward", {}), RobertaConfig())
    sizes = config.num_hidden_layers, config.hidden_size, config.intermediate_size, config.local_attention
    assert sizes == (22, 768, 1152, 128)
