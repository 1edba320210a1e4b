"""The table of families, and their lazy registration."""

import pytest
import tiny

import longconvert
from longconvert.families.table import CONVERTED, family_of

IMPORTS = """
import sys
sys.modules["longconvert.modeling.models.modeling_long_albert"] = None  # A family that fails to import.
import longconvert.cli.main
assert not {"torch", "transformers", "datasets"} & sys.modules.keys()

import pytest, transformers
model = transformers.AutoModel.from_pretrained(sys.argv[1])
assert type(model) is longconvert.LongRobertaModel
families = [name for name, module in sys.modules.items() if "modeling_long_" in name and module]
assert families == ["longconvert.modeling.models.modeling_long_roberta"]
with pytest.raises(ImportError):
    transformers.AutoConfig.for_model("long-albert")
"""


def test_help_imports_no_heavy_library_and_only_the_family_in_use_is_imported(python, mlm_model):
    python(IMPORTS, mlm_model, alone=False)


def test_every_public_name_and_model_class_can_be_imported():
    assert all(getattr(longconvert, name) for name in longconvert.__all__)
    for family in CONVERTED.values():
        for name in family.config_class.class_names().values():
            assert getattr(longconvert, name).__name__ == name
    for name in tiny.ENCODERS:
        family = family_of(name.partition("/")[0])
        assert getattr(longconvert, f"{family.long_stem}PreTrainedModel").config_class is family.config_class
    assert not hasattr(longconvert, "LongRobertaLayer")


@pytest.mark.parametrize(
    ("model_type", "advice"), [("deberta", "DeBERTa-v3"), ("longt5", "use it as it is"), ("squeezebert", "over chunks")]
)
def test_a_refused_type_is_told_what_to_do_instead(model_type, advice):
    with pytest.raises(ValueError, match=advice):
        family_of(model_type)


def test_the_battery_covers_every_family():
    assert {name.partition("/")[0] for name in tiny.CONFIGS} == {family.model_type for family in CONVERTED.values()}
