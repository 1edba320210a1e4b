"""The `benchmark` command. Nothing here depends on how long anything takes."""

import pytest
from transformers import RobertaConfig

import longconvert
from longconvert.benchmarking.systems import PATTERNS, PEERS, Case, _batches, _config


def test_the_benchmark_runs_every_system_and_reports_running_out_of_memory(mlm_model, tmp_path, cli):
    flags = ["--lengths", "8192", "--modes", "training", "--repeats", 1, "--layers", 1, "--memory-limit", 1.5, "--json"]
    systems = ",".join(["model", "patterns", *PEERS])
    report = cli("benchmark", mlm_model, "--systems", systems, "--plot", tmp_path / "speed.png", *flags).json
    results = {row["system"]: row for row in report["results"]}
    assert list(results) == ["model", *PATTERNS, *PEERS]
    assert results.pop("dense")["error"] == "out of memory"
    assert [row for row in results.values() if "error" in row] == []
    assert (tmp_path / "speed.png").exists()


@pytest.mark.slow
def test_a_precision_applies_to_our_forward_pass_alone(mlm_model):
    systems = ["model", "fp32", "padded-batch", "one-by-one", "chunks"]
    report = longconvert.benchmark(mlm_model, lengths=[2048], systems=systems, precision="bf16", repeats=1, layers=1)
    assert [own["precision"] for own in report["results"]] == ["bf16", "fp32", "bf16", "bf16", *["fp32"] * 6]
    assert report["setup"]["precision"] == "bf16" and report["machine"]["instruction_sets"]


@pytest.mark.parametrize("length", [100, 512, 513, 608, 4096])
def test_chunks_cover_the_text_once_but_for_their_overlap(length):
    case = Case("chunks", length, "forward", {}, 32, "cpu", "float32", "sdpa")
    chunks = [len(ids) for batch in _batches(case, RobertaConfig()) for ids in batch["input_ids"]]
    assert sum(chunks) - (32 + 128) * (len(chunks) - 1) == length
    assert max(chunks) <= (384 if length > 512 else 512)


def test_modernbert_is_of_base_size_beside_twelve_layers():
    config = _config(Case("modernbert", 4096, "forward", {}, 32, "cpu", "float32", "sdpa"), RobertaConfig())
    sizes = config.num_hidden_layers, config.hidden_size, config.intermediate_size, config.local_attention
    assert sizes == (22, 768, 1152, 128)
