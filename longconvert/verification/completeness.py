"""Whether a checkpoint is complete enough to publish."""

from ..checkpoints import Checkpoint
from ..extras import require
from ..families.table import is_converted
from ..reports import command
from .shipped_code import shipped_files


def check_complete(checkpoint: Checkpoint) -> None:
    """Refuse a checkpoint that nobody could use: one whose weights, code or tokenizer are missing or damaged."""
    _ = checkpoint.config, checkpoint.tokenizer
    if (graph := checkpoint.folder / "model.onnx").is_file():
        require("onnx")
        import onnx

        try:
            return onnx.checker.check_model(graph)
        except Exception as error:  # Its parser raises errors of its own.
            raise OSError(f"model.onnx of {checkpoint.name} is truncated or damaged; export it again.") from error
    checkpoint.require_finite(checkpoint.tensors())
    if is_converted(checkpoint.config.model_type):
        if lost := [path.name for path in shipped_files(checkpoint) if not path.is_file() or not path.stat().st_size]:
            raise FileNotFoundError(
                f"{checkpoint.name} lacks its model code ({lost[0]}), without which it loads for nobody else. Renew it "
                f"with: {command('convert', checkpoint.name, 'OUTPUT')}"
            )
        model, info = checkpoint.load()
        base = "" if model.base_model is model else model.base_model_prefix
        if missing := [name for name in info["missing_keys"] if name.startswith(base) and "pooler." not in name]:
            raise ValueError(f"The weights of {checkpoint.name} lack {min(missing)}; save it again.")
