"""Whether the code in a checkpoint is exactly that of a release of longconvert. No code is run to find out."""

import hashlib
from collections import defaultdict
from importlib.resources import files
from pathlib import Path

from ..checkpoints.checkpoint import Checkpoint
from ..checkpoints.joining import family_code
from ..common.model_files import code_files, code_references
from ..families.family import Family
from ..families.table import family_of
from .checks import Check

# With `trust_remote_code=True`, Transformers runs the first, and follows the second to another model's code.
OTHER_ENTRY_POINTS = ("custom_generate/generate.py", "adapter_config.json")


def digest(code: bytes) -> str:
    """Line ends do not count, since git may change them."""
    return hashlib.sha256(b"\n".join(code.splitlines())).hexdigest()


def check_code(checkpoint: Checkpoint) -> Check:
    """Passed if all that the checkpoint can run is one release's; skipped, with the first stranger's name, if not."""
    folder = checkpoint.folder
    paths = code_files(folder)
    lost = [path.name for path in paths if not path.is_file()]
    foreign = _references_to_other_code(folder, paths)
    hashes = {path.name: digest(path.read_bytes()) for path in paths if path.is_file()}

    releases = _releases(checkpoint)
    differing = {name: sorted(hashes.items() - release) for name, release in releases.items()}
    closest = min(differing, key=lambda name: len(differing[name]))
    foreign += [name for name, _ in differing[closest]]
    if foreign:
        return Check(name="code", passed=None, detail=f"{foreign[0]} is not the code of a release of longconvert")
    if lost or not paths:
        return Check(name="code", passed=False, detail=f"{lost[0] if lost else 'the model code'} is missing")
    subject = f"{paths[0].name} is" if len(paths) == 1 else f"its {len(paths)} Python files are"
    return Check(name="code", passed=True, detail=f"{subject} exactly the code of {closest}")


def _references_to_other_code(folder: Path, paths: list[Path]) -> list[str]:
    """What would lead a loader to code outside these files, such as another repository's."""
    found = [name for name in OTHER_ENTRY_POINTS if (folder / name).exists()]
    modules = {path.stem for path in paths}
    for reference in code_references(folder):
        if reference.rpartition(".")[0] not in modules:
            found.append(reference)
    return found


def _releases(checkpoint: Checkpoint) -> dict[str, set[tuple[str, str]]]:
    """The name and the hash of each file of each release, and of those that this installation would save."""
    releases = defaultdict(set)
    for line in files(__package__).joinpath("released_code.txt").read_text(encoding="utf-8").splitlines():
        if not line.startswith("#"):
            version, file_hash, name = line.split()
            releases[f"longconvert {version}"].add((name, file_hash))
    releases["the installed longconvert"] = installed_files(family_of(checkpoint.config.model_type))
    return releases


def installed_files(family: Family) -> set[tuple[str, str]]:
    """A family's file with the question-answering pipeline, and without it."""
    name = f"{family.config_class.module_name()}.py"
    return {(name, digest(family_code(family.config_class, pipeline).encode())) for pipeline in (False, True)}
