import functools
import gc
import json
import logging
import os
import signal
import subprocess
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import examples
import forked
import huggingface_hub
import pytest
import tiny
import torch
import transformers
import typer
from hypothesis import settings
from stand_in_hub import TOKEN, Hub

from longconvert.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
transformers.logging.disable_progress_bar()
if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this when it is first imported.

command_of = functools.cache(typer.main.get_command)  # Typer builds every command anew at each call.
WITHOUT_PACKAGE = "import sys; sys.modules['longconvert'] = None\n"


def pytest_collection_finish():
    # Or else every garbage collection walks through all the objects of torch and transformers.
    gc.freeze()
    gc.set_threshold(100_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    if item.get_closest_marker("mps") and not torch.backends.mps.is_available():
        pytest.skip("needs MPS")


@pytest.fixture(scope="session", autouse=True)
def features_cache(tmp_path_factory):
    """Keeps the features that tests make, in this process and in others, out of the user's cache."""
    folder = tmp_path_factory.mktemp("datasets")
    os.environ["HF_DATASETS_CACHE"] = str(folder)
    if "datasets" in sys.modules:  # It has read the variable already. The tests for a GPU run without it.
        sys.modules["datasets"].config.HF_DATASETS_CACHE = folder


@pytest.fixture
def data():
    """The folder of real data sets that LONGCONVERT_DATA names; see docs/development.md."""
    folder = Path(os.environ.get("LONGCONVERT_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the real data sets are absent")
    return folder


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command line in this process, and puts back what it changes there."""
    logger = logging.getLogger("longconvert")
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    for name in ("handlers", "level", "propagate"):
        monkeypatch.setattr(logger, name, getattr(logger, name))
    monkeypatch.setattr(typer.main, "get_command", command_of)
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)

    def run(*arguments, status=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["longconvert", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        assert stop.value.code == status, err
        return SimpleNamespace(out=out, err=err, json=json.loads(out) if out and "--json" in arguments else None)

    yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture
def python(tmp_path):
    """Runs code in a new process in which longconvert cannot be imported, or else in a wholly new interpreter."""

    def run(code, *arguments, alone=True, **environment):
        arguments = [str(argument) for argument in arguments]
        environment = os.environ | {"HF_MODULES_CACHE": str(tmp_path / "modules")} | environment
        if alone:
            done = forked.run(WITHOUT_PACKAGE + code, arguments, tmp_path, environment)
        else:
            command = [sys.executable, "-c", code, *arguments]
            done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3000:]
        return done

    return run


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A stand-in Hub on loopback, at which this process's client points. `environment` points a new process at it."""
    server = Hub()
    constants = huggingface_hub.constants
    downloads = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", downloads)
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "no-token"))
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", server.url)
    # Transformers keeps a client of its own, which an earlier test may have made.
    monkeypatch.setattr("transformers.utils.hub._hf_api", None, raising=False)
    monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda _: None)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    server.environment = {"HF_ENDPOINT": server.url, "HF_HUB_DISABLE_XET": "1"}
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture(scope="session")
def example_for(tmp_path_factory):
    """From a task's name to a checkpoint to train and a file of its data, both made once and not to be changed."""
    return functools.cache(lambda task: examples.checkpoint_and_data(task, tmp_path_factory.mktemp(task)))


@pytest.fixture(scope="session")
def qa_model(tmp_path_factory):
    return tiny.checkpoint(tmp_path_factory.mktemp("qa"), "bert", "QuestionAnswering")


@pytest.fixture(scope="session")
def mlm_model(tmp_path_factory):
    return tiny.checkpoint(tmp_path_factory.mktemp("mlm"), "roberta", "MaskedLM")


@pytest.fixture(scope="session")
def classifier(tmp_path_factory):
    labels = {"id2label": dict(enumerate(["copper", "forest", "silver"]))}
    return tiny.checkpoint(tmp_path_factory.mktemp("classifier"), "bert", "SequenceClassification", labels)


@pytest.fixture(scope="session")
def reranker(tmp_path_factory):
    return tiny.checkpoint(tmp_path_factory.mktemp("reranker"), "bert", "SequenceClassification", {"num_labels": 1})


@pytest.fixture
def lenient_export(monkeypatch):
    """Lets a tiny model through to a stock class. Large random weights lean much on the global tokens."""
    for limit in ("PLAIN_CALL_LIMIT", "MASKED_LM_LIMIT"):
        monkeypatch.setattr(f"longconvert.exporters.stock_checks.{limit}", 0.5)
