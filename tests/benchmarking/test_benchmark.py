"""The `benchmark` command. Nothing here depends on how long anything takes."""

from longconvert.benchmarking.systems import PATTERNS, PEERS


def test_the_benchmark_runs_every_system_and_reports_running_out_of_memory(mlm_model, tmp_path, cli):
    flags = ["--lengths", "8192", "--modes", "training", "--repeats", 1, "--layers", 1, "--memory-limit", 1.5, "--json"]
    systems = ",".join(["model", "patterns", *PEERS])
    report = cli("benchmark", mlm_model, "--systems", systems, "--plot", tmp_path / "speed.png", *flags).json
    results = {row["system"]: row for row in report["results"]}
    assert list(results) == ["model", *PATTERNS, *PEERS]
    assert results.pop("dense")["error"] == "out of memory"
    assert [row for row in results.values() if "error" in row] == []
    assert (tmp_path / "speed.png").exists()
