"""The supported families, and their registration with the Auto classes."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any


@dataclass(frozen=True)
class Family:
    model_type: str  # The source's. A converted model's is this with `long-` before it.
    stem: str  # How Transformers' class names begin.
    position_table: str = "embeddings.position_embeddings.weight"  # Within the base model.
    relative_bias: bool = False

    @property
    def config_class(self) -> Any:
        return self._find(f"Long{self.stem}Config")

    def model_class(self, auto_name: str) -> Any:
        """This family's counterpart of an Auto class, such as `AutoModelForMaskedLM`."""
        names = self.config_class.class_names()
        if auto_name not in names:
            raise ValueError(f"A {self.model_type} model has no {auto_name.removeprefix('AutoModelFor')} head.")
        return self._find(names[auto_name])

    def auto_name(self, architectures: list[str] | None) -> str:
        """The Auto class for the head that a config names: `AutoModel` if it names none that this family has."""
        for name in architectures or []:
            for auto_name, own in self.config_class.class_names().items():
                head = own.removeprefix(f"Long{self.stem}")
                if head not in ("Config", "Model") and name.endswith(head):
                    return auto_name
            if name.endswith("ForPreTraining") and self.model_type != "electra":
                return "AutoModelForMaskedLM"
        return "AutoModel"

    def _find(self, name: str) -> Any:
        module = f".modeling.modeling_long_{self.model_type.replace('-', '_')}"
        return getattr(import_module(module, __package__), name)


FAMILIES = {
    family.model_type: family
    for family in (
        Family("bert", "Bert"),
        Family("roberta", "Roberta"),
        Family("xlm-roberta", "XLMRoberta"),
        Family("camembert", "Camembert"),
        Family("electra", "Electra"),
        Family("distilbert", "DistilBert"),
        Family("albert", "Albert"),
        Family("mpnet", "MPNet", relative_bias=True),
        Family("deberta-v2", "DebertaV2", relative_bias=True),
        Family("big_bird", "BigBird"),
        Family("bart", "Bart", "encoder.embed_positions.weight"),
        Family("mbart", "MBart", "encoder.embed_positions.weight"),
        Family("gpt2", "GPT2", "wpe.weight"),
    )
}
# Stock Longformer is RoBERTa with another attention, and becomes a `long-roberta`.
SOURCE_TYPES = FAMILIES | {"longformer": FAMILIES["roberta"]}


def is_converted(model_type: str) -> bool:
    return model_type.startswith("long-") and model_type.removeprefix("long-") in FAMILIES


def family_of(model_type: str) -> Family:
    """The family of a source or of a converted model."""
    if family := SOURCE_TYPES.get(model_type.removeprefix("long-")):
        return family
    raise ValueError(f"Models of type {model_type!r} are not supported. Supported: {', '.join(SOURCE_TYPES)}.")


def register() -> None:
    """Runs when transformers is imported, which is why this module does not import it at the top."""
    import transformers

    for family in FAMILIES.values():
        config_class = family.config_class
        transformers.AutoConfig.register(config_class.model_type, config_class, exist_ok=True)
        for auto_name in config_class.class_names().keys() - {"AutoConfig"}:
            getattr(transformers, auto_name).register(config_class, family.model_class(auto_name), exist_ok=True)
