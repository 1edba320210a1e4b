"""Saves the model code beside a config, so that the checkpoint loads without longconvert."""

import importlib
import os
from pathlib import Path
from typing import Any

PACKAGE = "longconvert.modeling"
QA_MODULE = "answering.pipeline"
QA_PIPELINE = "LongQuestionAnsweringPipeline"


def shipped_code(config_class: Any) -> tuple[str, str]:
    """The module name and the text of the one file that holds a family's code."""
    if __package__ != PACKAGE:  # This code runs from a checkpoint, and so is that file.
        return Path(__file__).stem, Path(__file__).read_text(encoding="utf-8")
    family = config_class.family_config()
    name = family.__module__.removeprefix(f"{PACKAGE}.")
    modules = [name, QA_MODULE] if "QuestionAnswering" in family.heads else [name]
    return name.rpartition(".")[2], _joining().join(*modules)


def save_code(config: Any, folder: str | os.PathLike) -> None:
    """Write the family's file. The file of a user's own head, if one was saved there, gets to import from it."""
    name, code = shipped_code(type(config))
    Path(folder, f"{name}.py").write_text(code, encoding="utf-8", newline="\n")
    if __package__ == PACKAGE:
        for module in {reference.rpartition(".")[0] for reference in config.auto_map.values()} - {name}:
            _joining().add_fallback_imports(Path(folder, f"{module}.py"), name, code)


def _joining() -> Any:
    """Imported by name, so that it is not shipped too."""
    return importlib.import_module(f"{PACKAGE}.joining")


def declare_pipeline(config: Any) -> None:
    """Name the shipped question-answering pipeline in the config of a QA model, and in no other.

    A pipeline that the user named stays.
    """
    name, _ = shipped_code(type(config))
    ours = {"impl": f"{name}.{QA_PIPELINE}", "pt": ["AutoModelForQuestionAnswering"]}
    pipelines = dict(vars(config).pop("custom_pipelines", {}))
    if pipelines.get("question-answering") == ours:
        del pipelines["question-answering"]
    qa_class = config.auto_map.get("AutoModelForQuestionAnswering", "").rpartition(".")[2]
    if config.architectures == [qa_class]:
        pipelines.setdefault("question-answering", ours)
    if pipelines:
        config.custom_pipelines = pipelines
