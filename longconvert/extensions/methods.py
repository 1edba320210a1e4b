"""Methods that take the place of the shipped ones in the package's own model classes."""

import sys
from pathlib import Path
from typing import Any

import torch
from transformers.dynamic_module_utils import get_class_from_dynamic_module

from ..backends.dropout import use_cpu_dropout
from ..backends.first_tokens import permit_first_tokens, use_first_token_stack
from ..backends.products import use_fastest_products
from ..backends.registry import choose_backend
from ..checkpoints.joining import add_fallback_imports, family_code
from ..hub.push_to_hub import complete_repository, refuse_public_repository
from ..modeling.attention.layout import Layout
from ..modeling.base import LongPreTrainedModel
from ..modeling.config import LongConfig

HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "token")

_shipped_layout_for = LongPreTrainedModel.layout_for


def extend_models() -> None:
    LongPreTrainedModel.from_pretrained = classmethod(from_pretrained)
    LongPreTrainedModel.get_correct_attn_implementation = get_correct_attn_implementation  # type: ignore[method-assign]
    LongPreTrainedModel.layout_for = layout_for  # type: ignore[method-assign]
    LongPreTrainedModel.post_init = post_init
    LongPreTrainedModel.push_to_hub = push_to_hub  # type: ignore[method-assign]
    LongConfig.shipped_code = shipped_code  # type: ignore[method-assign]
    LongConfig.save_code = save_code  # type: ignore[method-assign]


def from_pretrained(
    cls: type[LongPreTrainedModel], pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any
) -> Any:
    """An Auto class prefers a registered class to a checkpoint's. Where that is a user's own, it is loaded."""
    name = pretrained_model_name_or_path
    from_auto_class = "adapter_kwargs" in kwargs  # An Auto class always passes it, and not always `_from_auto`.
    custom_class = _custom_class(cls, kwargs["config"]) if from_auto_class and kwargs.get("config") else None
    if custom_class is None:
        return super(LongPreTrainedModel, cls).from_pretrained(name, *args, **kwargs)  # type: ignore[misc]
    auto_name, class_path = custom_class
    if not kwargs.get("trust_remote_code"):
        raise ValueError(
            f"{name} has a class of its own, {class_path}. Pass trust_remote_code=True to load it, or load just "
            f"the standard model with {cls.__name__}.from_pretrained."
        )
    hub_options = {option: kwargs[option] for option in HUB_OPTIONS if option in kwargs}
    # The Auto class takes this pin out of the keywords, and passes it only to code that it loads itself.
    code_revision = sys._getframe(1).f_locals.get("code_revision")
    model_class = get_class_from_dynamic_module(class_path, name, code_revision=code_revision, **hub_options)
    model_class.register_for_auto_class(auto_name)
    return model_class.from_pretrained(name, *args, **kwargs)


def _custom_class(standard_class: type, config: LongConfig) -> tuple[str, str] | None:
    """The Auto class and the path of a user's class that a config names in the place of a standard one."""
    for auto_name, class_path in config.custom_auto_map().items():
        if config.class_names().get(auto_name) == standard_class.__name__:
            return auto_name, class_path
    return None


def get_correct_attn_implementation(
    self: LongPreTrainedModel, requested_attention: str | None, *args: Any, **kwargs: Any
) -> str:
    """Accepts the package's back ends too."""
    stock: Any = super(LongPreTrainedModel, self)
    return choose_backend(requested_attention) or stock.get_correct_attn_implementation(
        requested_attention, *args, **kwargs
    )


def post_init(self: LongPreTrainedModel) -> None:
    super(LongPreTrainedModel, self).post_init()
    use_cpu_dropout(self)
    use_fastest_products(self)
    if self.reads_pooler:
        use_first_token_stack(self)


@torch.compiler.disable
def layout_for(self: LongPreTrainedModel, *args: Any, **kwargs: Any) -> Layout:
    layout = _shipped_layout_for(self, *args, **kwargs)
    if self.reads_pooler:
        permit_first_tokens(self, layout)
    return layout


def push_to_hub(self: LongPreTrainedModel, repo_id: str, *, private: bool | None = None, **kwargs: Any) -> Any:
    """As in Transformers, but with the checkpoint's card. A public repository takes `private=False`."""
    if private is not False:
        refuse_public_repository(repo_id, kwargs.get("token"))
    commit = super(LongPreTrainedModel, self).push_to_hub(repo_id, private=private is not False, **kwargs)
    complete_repository(self.name_or_path, commit, kwargs)
    return commit


def shipped_code(self: LongConfig) -> str:
    return family_code(type(self), with_pipeline=self.has_qa_head())


def save_code(self: LongConfig, folder: Path) -> None:
    """Write the family's file. The file of a user's own head, if one was saved there, gets to import from it."""
    name = self.module_name()
    code = self.shipped_code()
    (folder / f"{name}.py").write_text(code, encoding="utf-8", newline="\n")
    for module in {reference.rpartition(".")[0] for reference in self.auto_map.values()} - {name}:
        add_fallback_imports(folder / f"{module}.py", name, code)
