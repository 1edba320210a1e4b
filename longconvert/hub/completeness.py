"""Whether a checkpoint is complete enough to publish."""

import ast
import symtable

from ..checkpoints.checkpoint import Checkpoint
from ..common.extras import require
from ..common.model_files import code_files, code_references, model_files
from ..common.reports import command
from ..families.table import is_converted


def check_complete(checkpoint: Checkpoint) -> None:
    """Refuse a checkpoint that nobody could use: one whose weights, code or tokenizer are missing or damaged."""
    _check_tokenizer(checkpoint)
    graphs = [name for name in model_files(checkpoint.folder) if name.endswith(".onnx")]
    for name in graphs:
        _check_graph(checkpoint, name)
    if not graphs or is_converted(checkpoint.config.model_type):
        _check_code(checkpoint)
    if not graphs or any(checkpoint.folder.glob("*.safetensors")):
        _check_weights(checkpoint)


def _check_tokenizer(checkpoint: Checkpoint) -> None:
    embeddings = checkpoint.config.vocab_size
    if checkpoint.tokenizer is not None and len(checkpoint.tokenizer) > embeddings:
        raise ValueError(
            f"The tokenizer of {checkpoint.name} has {len(checkpoint.tokenizer)} tokens, and the model has embeddings "
            f"for {embeddings}. Train it, which adds the others, or call model.resize_token_embeddings(len(tokenizer))."
        )


def _check_graph(checkpoint: Checkpoint, name: str) -> None:
    require("onnx")
    import onnx

    try:
        onnx.checker.check_model(checkpoint.folder / name)
    except Exception as error:  # Its parser raises errors of its own.
        raise OSError(f"{name} of {checkpoint.name} is truncated or damaged; export it again.") from error


def _check_weights(checkpoint: Checkpoint) -> None:
    checkpoint.require_finite(checkpoint.tensors())
    if not is_converted(checkpoint.config.model_type):
        return
    model, info = checkpoint.load()
    prefix = "" if model.base_model is model else model.base_model_prefix
    missing = [name for name in info["missing_keys"] if name.startswith(prefix) and "pooler." not in name]
    if missing:
        raise ValueError(f"The weights of {checkpoint.name} lack {min(missing)}; save it again.")


def _check_code(checkpoint: Checkpoint) -> None:
    """Every file must parse, and define what the config and the other files take from it. No code is run."""
    remedy = f"Save the model again, or renew its code with: {command('convert', checkpoint.name, 'OUTPUT')}"
    wanted = [reference.rpartition(".")[::2] for reference in code_references(checkpoint.folder)]
    defined = {}
    for path in code_files(checkpoint.folder):
        if not path.is_file():
            raise FileNotFoundError(f"{checkpoint.name} lacks its model code ({path.name}). {remedy}")
        try:
            code = path.read_text(encoding="utf-8-sig")
            defined[path.stem] = symtable.symtable(code, path.name, "exec").get_identifiers()
        except (SyntaxError, ValueError) as error:
            raise ValueError(f"{path.name} of {checkpoint.name} is truncated or damaged. {remedy}") from error
        for node in ast.parse(code).body:
            if isinstance(node, ast.ImportFrom) and node.level == 1 and node.module:
                wanted += [(node.module, alias.name) for alias in node.names if alias.name != "*"]
    for module, name in wanted:
        if module in defined and name not in defined[module]:
            raise ValueError(f"{module}.py of {checkpoint.name} lacks {name}, so the model would not load. {remedy}")
