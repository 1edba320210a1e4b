"""What a run is asked to do, checked before any data is read or any model loaded."""

import logging
from pathlib import Path
from typing import Any

from transformers import TrainingArguments

from ..checkpoints.checkpoint import Checkpoint
from ..common.extras import require
from ..common.folders import PathLike
from ..common.options import take
from ..families.table import family_of, is_converted
from ..tasks.core.options import TrainOptions
from ..tasks.core.recipe import recipe_of
from ..tasks.core.scoring import scorer_of
from ..tasks.core.task import Task
from ..tasks.table import task_named, task_of
from .arguments import check_arguments, training_arguments
from .folder import RunFolder
from .resuming import RunRecord
from .uploading import plan_upload

logger = logging.getLogger("longconvert")

FEW_PARAMETERS_LEARNING_RATE = 3e-4


class Plan:
    def __init__(self, task_name: str, model: PathLike, output: PathLike, keywords: dict[str, Any]) -> None:
        """`keywords` are the options and the TrainingArguments. A resumed run adds those that it was begun with."""
        keywords = dict(keywords)
        self.token = keywords.pop("hub_token", None)  # Trainer would save it with its arguments.
        self.callbacks = keywords.pop("callbacks", None) or []
        resume = keywords.pop("resume", False)
        resume_from = keywords.pop("resume_from_checkpoint", None)
        self.resume_from = Path(resume_from).expanduser() if isinstance(resume_from, PathLike) else None
        self.folder = RunFolder(output, [model], bool(resume or resume_from))
        self.earlier = None
        if self.folder.resume:
            self.earlier = RunRecord.read(self.resume_from.parent if self.resume_from else self.folder.path)
        self.keywords = (self.earlier.keywords if self.earlier else {}) | keywords

        self.given = dict(self.keywords)  # The TrainingArguments, once the options have been taken out.
        self.options: TrainOptions = take("train", TrainOptions, self.given)
        source = Checkpoint(model, self.options.revision, self.token)
        spec = task_named(task_name, source)
        self.task = Task(spec, source, take("train", spec.options, self.given), self.folder.feature_cache)
        self.recipe = recipe_of(self.task)
        self.pipeline_tag = spec.pipeline_tag or task_of(source).pipeline_tag  # Distillation keeps the source's.
        self.only_positions = getattr(self.task.options, "only_positions", False)
        if self.options.early_stopping:
            self.given.setdefault("load_best_model_at_end", True)

        self._check_model()
        self._check_options()
        check_arguments(self.recipe.arguments_class, self.given)
        self.defaults = self.recipe.defaults(self.given)
        if self.options.lora or self.only_positions:
            self.defaults["learning_rate"] = FEW_PARAMETERS_LEARNING_RATE
        if self.only_positions:
            self.defaults["weight_decay"] = 0.0
        self.arguments(evaluates=True)  # Transformers' own checks.
        self.upload = plan_upload(self.given, self.folder.path, self.options.public, self.token)

    @property
    def updated(self) -> str:
        """Which parameters train, in words."""
        if self.options.lora:
            return "LoRA adapters"
        return "the new position embeddings" if self.only_positions else self.recipe.updates

    def arguments(self, evaluates: bool) -> TrainingArguments:
        if self.given.get("load_best_model_at_end") and not evaluates:
            raise ValueError("Keeping the best model needs data to evaluate on, and none is left; pass --eval-data.")
        cls = self.recipe.arguments_class
        return training_arguments(cls, self.folder.path, self.given, self.task.max_length, evaluates, self.defaults)

    def _check_model(self) -> None:
        source = self.task.checkpoint
        family_of(source.config.model_type)  # Refuses a type that is not supported.
        source.require_standard_class()
        if not is_converted(source.config.model_type):
            logger.warning(
                "%s is not converted, and is trained as it is, on %d tokens at a time. For a long model, run "
                "`longconvert convert` before or after.",
                source.name,
                self.task.max_length,
            )

    def _check_options(self) -> None:
        if self.options.lora:
            require("lora")
        elif "lora_rank" in self.keywords:
            raise ValueError("--lora-rank is the rank of the adapters of --lora; give that too.")
        if self.only_positions and (self.options.lora or self.given.get("weight_decay")):
            raise ValueError("only_positions goes neither with lora nor with weight decay, which moves the old ones.")
        if self.options.early_stopping and not self.given["load_best_model_at_end"]:
            raise ValueError("--early-stopping keeps the best model, so --load-best-model-at-end cannot be off.")

        spec = self.task.spec
        if self.given.get("label_smoothing_factor") and not self.recipe.smooths_labels:
            raise ValueError(f"label_smoothing_factor is not supported by `train {spec.variant_of or spec.name}`.")
        metric = self.given.get("metric_for_best_model")
        known = ["loss", *spec.metrics]
        also_logged = scorer_of(self.task).report_class.names() if spec.evaluate_help else []
        if metric is not None and metric.removeprefix("eval_") not in (*known, *also_logged):
            raise ValueError(f"metric_for_best_model must be one of {', '.join(known)}; got {metric!r}.")
