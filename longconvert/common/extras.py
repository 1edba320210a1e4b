"""Optional dependencies."""

from importlib.util import find_spec

EXTRAS = {
    "documents": ("cssselect2", "selectolax", "pypdfium2", "xlrd", "xlsxwriter"),
    "embed": ("sentence_transformers",),
    "summarize": ("rouge_score",),
    "lora": ("peft",),
    "onnx": ("onnx", "onnxscript", "onnxruntime"),
    "plot": ("matplotlib",),
}


def require(extra: str) -> None:
    if missing := [name for name in EXTRAS[extra] if find_spec(name) is None]:
        raise ImportError(
            f"This needs {', '.join(missing)}: install longconvert's `{extra}` extra (pip install '.[{extra}]' in "
            "its checkout)."
        )
