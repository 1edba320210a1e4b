"""A task and its model, ready for inference."""

from typing import Any

from ..tasks.core.options import InferenceOptions
from ..tasks.core.predicting import Predictor, transformer_in, with_transformer


def load_model(predictor: Predictor, options: InferenceOptions) -> tuple[Any, str]:
    """The model, and the precision that it runs in."""
    model = predictor.load(options.device)
    if options.precision == "fp32":
        return model, "fp32"
    from .precision import optimize

    optimized = optimize(transformer_in(model), options.precision)
    return with_transformer(model, optimized), optimized.precision
