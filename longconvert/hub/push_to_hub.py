"""What `model.push_to_hub()` gains: care with a public repository, the card, and a word about the tokenizer."""

import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import CommitInfo, HfApi

from ..checkpoints.checkpoint import Checkpoint
from .cards import card_for_hub
from .metadata import read_card
from .repository import read_repository
from .sections import has_section

STOCK_CARD = "This model card has been automatically generated"
# The weights may have been trained since the checkpoint was loaded, so these would no longer be known to be true.
OUTDATED = re.compile(
    r"^<!-- longconvert:(training[-0-9]*|verification) -->$.*?^<!-- /longconvert:\1 .*?-->$\n*"
    r"|^model-index:\n(?:-? [^\n]*\n)+",
    re.DOTALL | re.MULTILINE,
)


def refuse_public_repository(repo_id: str, token: str | bool | None) -> None:
    if not read_repository(HfApi(token=token), repo_id, None).private:
        raise ValueError(f"{repo_id} is public. To publish the model there, pass private=False.")


def complete_repository(source: str, commit: CommitInfo, options: dict[str, Any]) -> None:
    """After `commit`, put the card of the checkpoint at `source` in the place of Transformers' empty one."""
    api = HfApi(token=options.get("token"))
    repo_id = commit.repo_url.repo_id
    revision = commit.pr_revision or options.get("revision")
    if not api.file_exists(repo_id, "tokenizer_config.json", revision=revision):
        warnings.warn(f"{repo_id} has no tokenizer; add it with tokenizer.push_to_hub({repo_id!r}).", stacklevel=3)
    pushed = Path(api.hf_hub_download(repo_id, "README.md", revision=revision)).read_text(encoding="utf-8")
    if STOCK_CARD in pushed:
        card = _card_of(Checkpoint(source, token=options.get("token")), repo_id, options.get("revision"))
        api.upload_file(path_or_fileobj=card.encode(), path_in_repo="README.md", repo_id=repo_id, revision=revision)


def _card_of(source: Checkpoint, repo_id: str, revision: str | None) -> str:
    """The source's card, without what it says of training, and with a snippet that loads the repository."""
    with suppress(OSError, ValueError):
        card = read_card(source.folder) if source.name else None
        if card is not None and has_section(card.text, "usage"):
            return OUTDATED.sub("", str(card_for_hub(source.folder, repo_id, revision)))
    branch = "" if revision in (None, "main") else f", revision={revision!r}"
    return (  # The model was converted in memory.
        f"---\nlibrary_name: transformers\ntags:\n- longconvert\n- long-context\n---\n# `{repo_id}`\n\nA model "
        "converted by longconvert to read long inputs. `config.json` has its settings, under `longconvert`.\n\n"
        f"```python\nfrom transformers import AutoModel\n\nmodel = AutoModel.from_pretrained({repo_id!r}, "
        f"trust_remote_code=True{branch})\n```\n"
    )
