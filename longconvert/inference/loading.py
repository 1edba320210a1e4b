"""A task and its model, ready for inference."""

from typing import Any

from ..backends.products import use_fastest_products
from ..backends.registry import set_backend
from ..tasks.core.options import InferenceOptions
from ..tasks.core.predicting import Predictor, transformer_in, with_transformer


def load_model(predictor: Predictor, options: InferenceOptions) -> tuple[Any, str]:
    """The model, and the precision that it runs in."""
    model = predictor.load(options.device)
    set_backend(model, options.backend)
    use_fastest_products(model)
    if options.precision == "fp32":
        return model, "fp32"
    from .precision import optimize

    optimized = optimize(transformer_in(model), options.precision)
    return with_transformer(model, optimized), optimized.precision
