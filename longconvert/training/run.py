"""Training, written once for every task."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from accelerate.utils import patch_environment, wait_for_everyone
from transformers import PreTrainedConfig, Trainer, TrainingArguments, set_seed

from ..backends.registry import backend_label, recording_backends, set_backend
from ..checkpoints.checkpoint import Checkpoint, usable_length
from ..common.folders import PathLike
from ..common.reports import Report
from ..conversion.probing import TRAINED_LENGTH
from ..data.records import Source
from ..families.table import is_converted
from ..hub.cards import write_training_card
from ..tasks.core.caching import dataset_digest
from ..tasks.core.lengths import document_lengths
from ..tasks.core.predicting import Model, predictor_of, transformer_in, with_transformer
from ..tasks.core.reader import TaskData, reader_of
from ..tasks.core.recipe import Prepared
from ..tasks.core.scoring import scorer_of, timed_outcomes
from . import history
from .data import TrainingData, read_training_data
from .parameters import GlobalCopies, embed_added_tokens, train_only_new_positions, with_lora
from .plan import Plan
from .resuming import RunRecord, is_whole, latest_checkpoint, require_optimizer_state
from .saving import CompleteCheckpoints, save_model
from .stopping import SaveOnSigterm, StopInTime
from .trainer import with_checks

logger = logging.getLogger("longconvert")


class TrainingReport(Report):
    """`task` is the task's name on the Hub, and `batch_size` counts all the examples of a step.

    `kept_step` is the step whose weights were saved. `train_loss` and `seconds` cover the whole run, however often it
    was resumed. `metrics` are those of `evaluate`, on the saved model. `push` is the report of the upload.
    """

    output: str
    task: str
    data: str
    evaluation_data: str | None
    examples: int
    lengths: dict[str, Any] | None = None
    notes: dict[str, Any]
    steps: int
    kept_step: int
    batch_size: int
    learning_rate: float
    updated: str
    train_loss: float | None
    seconds: float
    metrics: dict[str, Any]
    backend_used: str | None = None
    push: dict[str, Any] | None = None


def train(
    task_name: str, model: PathLike, output: PathLike, source: Source, keywords: dict[str, Any]
) -> TrainingReport:
    """Train `model` on the data in `source`. `keywords` are the options and the TrainingArguments, as given."""
    plan = Plan(task_name, model, output, keywords)
    data = read_training_data(plan, source)
    arguments = plan.arguments(evaluates=data.held_out is not None)
    set_seed(arguments.seed)
    prepared = plan.recipe.prepare(data.training, data.held_out, arguments)
    _record_length(plan, transformer_in(prepared.model).config)
    record = RunRecord.of(plan.keywords, _settings(plan, prepared, arguments))

    environment = {"hf_token": plan.token} if plan.token else {}
    with plan.folder.claimed(arguments.should_save), patch_environment(**environment):
        checkpoint, finished = _starting_point(plan, record)
        wait_for_everyone()  # No process writes before all have looked.
        if finished is None:
            report = _run(plan, data, prepared, arguments, record, checkpoint)
        else:
            report = TrainingReport(**finished)
            report.output = str(output)
        wait_for_everyone()
        if arguments.should_save:
            plan.folder.feature_cache.clear()

    if plan.upload and arguments.process_index == 0:
        report.push = plan.upload.send(plan.folder.path)
    wait_for_everyone()
    return report


def _record_length(plan: Plan, config: PreTrainedConfig) -> None:
    """Tell a later conversion which positions an unconverted model was tuned on, if those are not all."""
    vars(config).pop(TRAINED_LENGTH, None)
    if not is_converted(config.model_type) and plan.task.max_length < usable_length(config):
        setattr(config, TRAINED_LENGTH, plan.task.max_length)


def _settings(plan: Plan, prepared: Prepared, arguments: TrainingArguments) -> dict[str, Any]:
    """All that decides what a run learns."""
    settings = arguments.to_dict() | vars(plan.options) | vars(plan.task.options)
    settings["task"] = plan.pipeline_tag
    settings["model"] = plan.task.checkpoint.digest()
    settings["features"] = dataset_digest(prepared.trainer_keywords["train_dataset"])
    settings["batch_size"] = _batch_size(arguments)
    if not plan.given.keys() & {"bf16", "fp16"}:  # Then the precision is the device's, which may change.
        del settings["bf16"], settings["fp16"]
    if arguments.load_best_model_at_end and "eval_dataset" in prepared.trainer_keywords:
        settings["evaluation_features"] = dataset_digest(prepared.trainer_keywords["eval_dataset"])
    return settings


def _starting_point(plan: Plan, record: RunRecord) -> tuple[Path | None, dict[str, Any] | None]:
    """The checkpoint to go on from, if any, and the run's report if it has nothing left to do."""
    if not plan.folder.resume:
        return None, None
    checkpoint = plan.resume_from or latest_checkpoint(plan.folder.path)
    if plan.resume_from and not is_whole(plan.resume_from):
        raise FileNotFoundError(f"{plan.resume_from} is not a whole checkpoint; --resume takes the last that is.")
    has_progress = checkpoint is not None or plan.folder.has_model
    if plan.earlier and has_progress:
        is_longer = record.check_continues(plan.earlier, checkpoint)
        if plan.earlier.report and plan.folder.has_model and not (is_longer or plan.resume_from):
            logger.warning("The run in %s is finished, and is left as it is.", plan.folder.name)
            return None, plan.earlier.report

    if checkpoint is not None:
        require_optimizer_state(checkpoint)
        logger.warning("Resuming from %s.", checkpoint)
    elif plan.folder.has_model:
        raise FileExistsError(f"{plan.folder.name} holds a finished model and no checkpoint; choose another folder.")
    else:
        logger.warning("%s has no checkpoint to resume from, so the run starts at step 0.", plan.folder.name)
    return checkpoint, None


def _run(
    plan: Plan,
    data: TrainingData,
    prepared: Prepared,
    arguments: TrainingArguments,
    record: RunRecord,
    checkpoint: Path | None,
) -> TrainingReport:
    if plan.upload:
        plan.upload.check_same_model(transformer_in(prepared.model), plan.task.checkpoint)
    global_copies = GlobalCopies(prepared.model)
    model = _trainable_model(plan, prepared)
    set_backend(model, plan.options.backend)
    if arguments.should_save:
        record.write(plan.folder.path)
        plan.folder.feature_cache.save()

    sigterm = SaveOnSigterm()
    keywords = dict(prepared.trainer_keywords)
    keywords["callbacks"] = [
        *keywords.get("callbacks", []),
        *plan.callbacks,
        StopInTime(plan.options.early_stopping),
        sigterm,
        history.CompleteHistory(),  # After all that may ask for a save or a stop.
        CompleteCheckpoints(plan, data),
    ]
    trainer_class = with_checks(plan.recipe.trainer_class)
    trainer = trainer_class(model=model, args=arguments, processing_class=plan.task.tokenizer, **keywords)
    with sigterm.listening(), recording_backends(model, plan.options.backend) as backends:
        trainer.train_to_the_end(str(checkpoint) if checkpoint else None)
        if plan.options.lora:  # The layers are merged in place, so the Trainer still runs the result.
            trainer.model = with_transformer(model, transformer_in(model).merge_and_unload())
        global_copies.renew()
        save_model(plan, data, trainer)

    report = _report(plan, data, trainer)
    report.backend_used = backend_label(backends)
    if arguments.should_save:
        history.write_curve(trainer.state.log_history, plan.folder.path / history.CURVE_FILE)
        write_training_card(plan.folder.path, plan.task.checkpoint, report)
        replace(record, report=report).write(plan.folder.path)
    return report


def _trainable_model(plan: Plan, prepared: Prepared) -> Model:
    """The model with embeddings for all its tokens, and with only those parameters trainable that the run trains."""
    source = plan.task.checkpoint
    source.require_finite(prepared.model.state_dict())
    transformer = transformer_in(prepared.model)
    new_tokens = embed_added_tokens(transformer, len(plan.task.tokenizer))
    if plan.only_positions:
        if prepared.new_tensors or new_tokens:
            raise ValueError(
                f"{source.name} has an untrained head or untrained tokens, so positions cannot train alone."
            )
        train_only_new_positions(transformer)
    if prepared.new_tensors:
        logger.warning("The checkpoint has no head for this task; a new one is trained.")
    if not plan.options.lora:
        return prepared.model

    rank = plan.options.lora_rank
    adapted = with_lora(transformer, rank, prepared.new_tensors, new_tokens, plan.recipe.head_trains_under_lora)
    base = source.folder if source.hub_id else Path(source.name).expanduser()
    adapted.active_peft_config.base_model_name_or_path = str(base.resolve())
    return with_transformer(prepared.model, adapted)


def _report(plan: Plan, data: TrainingData, trainer: Trainer) -> TrainingReport:
    state = trainer.state
    kept_step = state.global_step
    if trainer.args.load_best_model_at_end and state.best_model_checkpoint:
        kept_step = int(state.best_model_checkpoint.rpartition("-")[2])
    return TrainingReport(
        output=str(plan.folder.name),
        task=plan.pipeline_tag,
        data=data.name,
        evaluation_data=data.held_out_name,
        examples=reader_of(plan.task).count(data.training),
        lengths=document_lengths(plan.task, data.training),
        notes=dict(data.notes),
        steps=state.global_step,
        kept_step=kept_step,
        batch_size=_batch_size(trainer.args),
        learning_rate=float(trainer.args.learning_rate),
        updated=plan.updated,
        train_loss=history.mean_loss(state.log_history),
        seconds=history.seconds_in(state.log_history),
        metrics={} if data.held_out is None else _final_metrics(plan, data.held_out, trainer, kept_step),
    )


def _final_metrics(plan: Plan, held_out: TaskData, trainer: Trainer, kept_step: int) -> dict[str, Any]:
    """What `evaluate` gives for the saved model, and the Trainer's loss if it has measured that."""
    logged = history.evaluations(trainer.state.log_history).get(kept_step, {})
    if not plan.task.spec.evaluate_help:
        return logged or {"loss": trainer.evaluate()["eval_loss"]}
    # `max_length` limits the run, and not the model.
    task = plan.task.at_full_length(Checkpoint(plan.folder.path))
    metrics = {"loss": logged["loss"]} if "loss" in logged else {}
    outcomes, _ = timed_outcomes(task, predictor_of(task).load(str(trainer.args.device)), held_out, "Evaluating")
    metrics |= scorer_of(task).metrics(outcomes)
    return {name: value for name, value in metrics.items() if isinstance(value, int | float) or name == "by_question"}


def _batch_size(arguments: TrainingArguments) -> int:
    return arguments.train_batch_size * arguments.gradient_accumulation_steps * arguments.world_size
