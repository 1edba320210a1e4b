"""Uploading a checkpoint to the Hub in one commit."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, HfApi, get_token
from huggingface_hub.utils import validate_repo_id

from ..checkpoints import REPORT_FILE, Checkpoint
from ..folders import PathLike
from .cards import card_for_hub

# Patterns for any part of a path: what training leaves behind, what is hidden, and what names local paths.
LEFT_OUT = (
    *("checkpoint-*", "last-checkpoint", "runs", "wandb", "optimizer*", "scheduler*", "scaler*", "rng_state*"),
    *("training_args.bin", "trainer_state.json", "_*", ".*", REPORT_FILE),
)


def push(
    model: PathLike,
    repo_id: str,
    *,
    private: bool = False,
    revision: str | None = None,
    create_pr: bool = False,
    dry_run: bool = False,
    token: str | None = None,
) -> dict[str, Any]:
    """Upload a checkpoint without its training state, and return a report. The folder is not changed.

    The upload is one commit, so a failure publishes nothing, and a second try skips the large files that arrived.

    Args:
        model: The checkpoint's folder.
        repo_id: Such as `me/roberta-4096`. It is made if it does not exist.
        private: Make a new repository private. An existing public one is refused.
        revision: The branch to commit to, made if it does not exist.
        create_pr: Open a pull request.
        dry_run: List the files, and contact nobody.
        token: By default that of `hf auth login` or `HF_TOKEN`.
    """
    folder = Path(model).expanduser()
    if not folder.is_dir():
        raise FileNotFoundError(f"{model} is not a folder; `push` uploads a local checkpoint.")
    validate_repo_id(repo_id)
    checkpoint = Checkpoint(folder)
    _ = checkpoint.config, (folder / "model.onnx").is_file() or checkpoint.weight_files
    found = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    kept = [path for path in found if not any(fnmatch(part, name) for part in path.parts for name in LEFT_OUT)]
    files: dict[str, Path | bytes] = {path.as_posix(): folder / path for path in kept}
    files["README.md"] = str(card_for_hub(folder, repo_id)).encode()
    report = {
        "repo_id": repo_id,
        "dry_run": dry_run,
        "files": {name: len(file) if isinstance(file, bytes) else file.stat().st_size for name, file in files.items()},
        "left_out": sorted({path.parts[0] for path in set(found) - set(kept)}),
    }
    if dry_run:
        return report
    with _client(repo_id, token) as api:
        repo_id = _prepare(api, repo_id, private, revision, create_pr)
        commit = api.create_commit(
            repo_id,
            [CommitOperationAdd(name, file) for name, file in files.items()],
            commit_message="Upload with longconvert",
            revision=revision,
            create_pr=create_pr,
        )
    return report | {"repo_id": repo_id, "url": commit.pr_url or commit.commit_url}


def create_repository(repo_id: str, private: bool, token: str | None) -> str:
    """Make sure of a place to push to before the work that leads to a push, and return its full id."""
    with _client(repo_id, token) as api:
        return _prepare(api, repo_id, private, None, False)


@contextmanager
def _client(repo_id: str, token: str | None) -> Iterator[HfApi]:
    token = token or get_token()
    if not token:
        raise PermissionError("There is no Hub token; run `hf auth login`, or set HF_TOKEN to one with write access.")
    try:
        yield HfApi(token=token)
    except Exception as error:  # The client raises its HTTP library's errors, its own, and RuntimeError around them.
        raise _explained(error, repo_id, token) from None


def _prepare(api: HfApi, repo_id: str, private: bool, revision: str | None, create_pr: bool) -> str:
    """Make the repository and the branch. A pull request may go to a repository that is not ours to make."""
    if not (create_pr and api.repo_exists(repo_id)):
        repo_id = api.create_repo(repo_id, private=private or None, exist_ok=True).repo_id
    if private and api.model_info(repo_id).private is False:
        raise ValueError("it exists and is public, and --private was asked for; make it private on the Hub first")
    if revision not in (None, "main") and not create_pr and not revision.startswith("refs/"):
        api.create_branch(repo_id, branch=revision, exist_ok=True)
    return repo_id


def _explained(error: BaseException, repo_id: str, token: str) -> Exception:
    cause: BaseException | None = error
    while cause is not None and getattr(cause, "response", None) is None:
        cause = cause.__cause__ or cause.__context__
    status = getattr(getattr(cause, "response", None), "status_code", None)
    if status == 401:
        return PermissionError("The Hub did not accept the token (401); run `hf auth login` with a valid one.")
    if status == 403:
        return PermissionError(
            f"The Hub refused to write to {repo_id} (403); use a token with write access there, or --create-pr."
        )
    detail = re.sub(r"\s+", " ", str(error).replace(token, "***"))[:300]
    if isinstance(error, ValueError) or (status is not None and status < 500 and status != 429):
        return ValueError(f"Nothing was pushed to {repo_id}: {detail}")
    what = f"The Hub failed with status {status}" if status else f"The connection to the Hub failed ({detail})"
    return ConnectionError(f"{what}. Nothing was published to {repo_id}; run the same command again to finish.")
