"""The table of families, and their lazy registration."""

import tiny

from longconvert.families.table import CONVERTED


def test_help_imports_no_heavy_library_and_importing_still_registers(python, mlm_model):
    code = """
import sys, longconvert.cli.main
assert not {"torch", "transformers", "datasets"} & sys.modules.keys()
from transformers import AutoModel
print(type(AutoModel.from_pretrained(sys.argv[1])).__module__)
assert all(getattr(longconvert, name) for name in longconvert.__all__)
"""
    assert python(code, mlm_model, alone=False).stdout.startswith("longconvert.modeling")


BROKEN_FAMILY = """
import sys
sys.modules["longconvert.modeling.modeling_long_albert"] = None
import longconvert, transformers
assert type(transformers.AutoModel.from_pretrained(sys.argv[1])).__name__ == "LongRobertaModel"
print([name.rpartition("_long_")[2] for name, module in sys.modules.items() if "modeling_long_" in name and module])
try:
    transformers.AutoConfig.for_model("long-albert")
except ImportError:
    print("refused")
"""


def test_only_the_family_in_use_is_imported_and_a_broken_one_harms_no_other(python, mlm_model):
    assert python(BROKEN_FAMILY, mlm_model, alone=False).stdout.split() == ["['roberta']", "refused"]


def test_the_battery_covers_every_family():
    assert {name.partition("/")[0] for name in tiny.CONFIGS} == {family.model_type for family in CONVERTED.values()}
