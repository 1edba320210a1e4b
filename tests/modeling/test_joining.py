"""A checkpoint ships one file, joined from the modules of `modeling/`."""

import ast
import builtins
import re
import sys
from pathlib import Path

import pytest
import tiny
import transformers

from longconvert import modeling
from longconvert.checkpoints.joining import add_fallback_imports, family_code
from longconvert.families.table import CONVERTED

every_family = pytest.mark.parametrize("model_type", CONVERTED)


def code_of(model_type, with_pipeline=True):
    return family_code(CONVERTED[model_type].config_class, with_pipeline)


def bindings(statement):
    """Each name that a top-level statement binds, with the text that says what it is bound to."""
    if isinstance(statement, ast.Import | ast.ImportFrom):
        imported = {}
        exec(ast.unparse(statement), {}, imported)
        return {name: repr(value) for name, value in imported.items()}
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name: f"line {statement.lineno}"}
    names = [node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    return dict.fromkeys(names, ast.unparse(statement))


def clashes(code):
    """The top-level names that mean two things."""
    meanings = dict.fromkeys(vars(builtins), "a built-in")
    found = []
    for statement in ast.parse(code).body:
        for name, meaning in bindings(statement).items():
            if meanings.setdefault(name, meaning) != meaning:
                found.append(f"`{name}` ({meanings[name][:60]}; {meaning[:60]})")
    return found


def test_a_clash_is_found():
    code = "from os import sep\nlogger = get()\nLIMIT = 1\ndef sep(): ...\nlogger = get()\nLIMIT = 2\ndef max(): ..."
    assert [clash.split()[0] for clash in clashes(code)] == ["`sep`", "`LIMIT`", "`max`"]


@every_family
def test_top_level_names_differ(model_type):
    found = clashes(code_of(model_type))
    assert not found, f"Modules of modeling/ are joined into one file, so rename one of: {', '.join(found)}"


@every_family
def test_the_file_imports_no_other_file_and_no_other_library(model_type):
    code = code_of(model_type)
    nested = re.findall(r"^\s*from \.\w* import .*", code, re.MULTILINE)
    assert not nested, f"Import other modules of modeling/ only at the top of a module: {nested}"
    packages = set(re.findall(r"^\s*(?:from (\w+)\S* import |import (\w+))", code, re.MULTILINE))
    packages = {first or second for first, second in packages} - sys.stdlib_module_names
    assert packages <= {"torch", "transformers", "numpy"}  # Transformers needs the last.


@every_family
def test_the_file_loads_no_other_code_and_calls_no_private_operator(model_type):
    forbidden = (
        r"importlib|dynamic_module|__import__|\bexec\(|(?<![.\w])eval\(|cached_file|torch\.ops|torch\._(?!check\b)"
    )
    assert not re.findall(forbidden, code_of(model_type))


@pytest.mark.parametrize(("with_pipeline", "most"), [(False, 2900), (True, 3700)])
def test_roberta_ships_few_enough_lines_to_be_read(with_pipeline, most):
    assert len(code_of("long-roberta", with_pipeline).splitlines()) <= most


def test_no_module_renames_what_it_imports_from_another():
    for path in Path(modeling.__file__).parent.rglob("*.py"):
        for statement in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(statement, ast.ImportFrom) and statement.level:
                plain = statement.module and not any(name.asname for name in statement.names)
                assert plain, f"{path.name} must write `from .module import name`, not `{ast.unparse(statement)}`"


def test_a_family_ships_only_what_it_needs():
    bert = code_of("long-bert")
    assert "class LongBertModel" in bert and "class LongQuestionAnsweringPipeline" in bert
    assert not re.search("class Long(Roberta|Seq2Seq)|def family_code", bert)


def test_only_a_qa_checkpoint_carries_the_pipeline(qa_model, tmp_path):
    assert [path.name for path in qa_model.glob("*.py")] == ["modeling_long_bert.py"]
    pipeline = transformers.AutoConfig.from_pretrained(qa_model).custom_pipelines["question-answering"]
    assert pipeline["impl"] == "modeling_long_bert.LongQuestionAnsweringPipeline"
    tiny.auto("").from_pretrained(qa_model).save_pretrained(tmp_path)
    assert "custom_pipelines" not in (tmp_path / "config.json").read_text()
    assert "class LongQuestionAnsweringPipeline" not in (tmp_path / "modeling_long_bert.py").read_text()


SAVE_ALONE = """
import sys, pytest, transformers
for source, target in zip(sys.argv[1:], ("from-qa", "from-mlm")):
    transformers.AutoModelForQuestionAnswering.from_pretrained(source, trust_remote_code=True).save_pretrained(target)
with pytest.raises(ImportError, match="import longconvert"):
    transformers.AutoModel.from_pretrained(source, trust_remote_code=True, attn_implementation="flex_attention")
"""


def test_without_longconvert_a_copy_has_the_same_code_and_names_only_what_that_holds(
    qa_model, mlm_model, python, tmp_path
):
    python(SAVE_ALONE, qa_model, mlm_model)
    for source, target in ((qa_model, tmp_path / "from-qa"), (mlm_model, tmp_path / "from-mlm")):
        assert next(target.glob("*.py")).read_text() == next(source.glob("*.py")).read_text()
        assert ("custom_pipelines" in (target / "config.json").read_text()) == (source is qa_model)


def test_a_users_head_imports_from_the_shipped_file_where_longconvert_is_absent(tmp_path):
    path = tmp_path / "my_head.py"
    path.write_text("from longconvert import (\n    LongBertModel as Base,\n)\nfrom longconvert import answer\n")
    for _ in range(2):
        add_fallback_imports(path, "modeling_long_bert", code_of("long-bert"))
        assert path.read_text().splitlines() == [
            "try:",
            "    from longconvert import LongBertModel as Base",
            "except ImportError:",
            "    from .modeling_long_bert import LongBertModel as Base",
            "from longconvert import answer",  # A checkpoint does not have it.
        ]
