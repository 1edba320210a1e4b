"""Uploading a checkpoint to the Hub in one commit."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import validate_repo_id

from ..checkpoints import REPORT_FILE, Checkpoint
from ..folders import PathLike
from ..reports import Report
from ..verification.completeness import check_complete
from .cards import card_for_hub

# Patterns for any part of a path: what training leaves behind, what is hidden, and what names local paths.
LEFT_OUT = (
    *("checkpoint-*", "last-checkpoint", "runs", "eval", "wandb", "optimizer*", "scheduler*", "scaler*", "rng_state*"),
    *("training_args.bin", "trainer_state.json", "_*", ".*", REPORT_FILE),
)


class PushReport(Report):
    """`files` has each uploaded file's size in bytes."""

    repo_id: str
    dry_run: bool
    files: dict[str, int]
    left_out: list[str]
    url: str | None = None


def push(
    model: PathLike,
    repo_id: str,
    *,
    private: bool = False,
    revision: str | None = None,
    create_pr: bool = False,
    dry_run: bool = False,
    token: str | None = None,
) -> PushReport:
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
    check_complete(Checkpoint(folder))
    found = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    kept = [path for path in found if not any(fnmatch(part, name) for part in path.parts for name in LEFT_OUT)]
    files: dict[str, Path | bytes] = {path.as_posix(): folder / path for path in kept}
    files["README.md"], url = str(card_for_hub(folder, repo_id)).encode(), None
    if not dry_run:
        with _client(repo_id, token) as api, _repository(api, repo_id, private, revision, create_pr) as repo_id:
            files["README.md"] = str(card_for_hub(folder, repo_id)).encode()  # The Hub has added the namespace.
            commit = api.create_commit(
                repo_id,
                [CommitOperationAdd(name, file) for name, file in files.items()],
                commit_message="Upload with longconvert",
                revision=revision,
                create_pr=create_pr,
            )
            url = commit.pr_url or commit.commit_url
    return PushReport(
        repo_id=repo_id,
        dry_run=dry_run,
        files={name: len(file) if isinstance(file, bytes) else file.stat().st_size for name, file in files.items()},
        left_out=sorted({path.parts[0] for path in set(found) - set(kept)}),
        url=url,
    )


def check_access(repo_id: str, private: bool, token: str | None) -> None:
    """Find out what can be found out of a later push without making anything."""
    validate_repo_id(repo_id)
    with _client(repo_id, token) as api:
        try:
            user = api.whoami()
        except HfHubHTTPError as error:
            if error.response.status_code == 401:
                raise
            return  # Some mirrors do not say.
        if user.get("auth", {}).get("accessToken", {}).get("role") == "read":
            raise ValueError("the token may only read; use one with write access")
        repo_id = repo_id if "/" in repo_id else f"{user['name']}/{repo_id}"
        owners = {own["name"].casefold() for own in (user, *user.get("orgs", []))}
        if api.repo_exists(repo_id):
            _check_privacy(api, repo_id, private)
        elif repo_id.partition("/")[0].casefold() not in owners:
            raise ValueError(f"the token's user, {user['name']}, may not make a repository there")


@contextmanager
def _client(repo_id: str, token: str | None) -> Iterator[HfApi]:
    token = token or get_token()
    if not token:
        raise PermissionError("There is no Hub token; run `hf auth login`, or set HF_TOKEN to one with write access.")
    try:
        yield HfApi(token=token)
    except Exception as error:  # The client raises its HTTP library's errors, its own, and RuntimeError around them.
        raise _explained(error, repo_id, token) from None


@contextmanager
def _repository(api: HfApi, repo_id: str, private: bool, revision: str | None, create_pr: bool) -> Iterator[str]:
    """The repository's full id. It and the branch are made if need be, and removed again if the block fails."""
    with ExitStack() as undo:
        if not (create_pr and api.repo_exists(repo_id)):  # A pull request may go to one that is not ours to make.
            try:
                repo_id = api.create_repo(repo_id, private=private or None).repo_id
                undo.callback(_remove_if_empty, api, repo_id)
            except HfHubHTTPError:  # It exists, or the call below fails in the same way.
                repo_id = api.create_repo(repo_id, private=private or None, exist_ok=True).repo_id
        _check_privacy(api, repo_id, private)
        if revision not in (None, "main") and not create_pr and not revision.startswith("refs/"):
            try:
                api.create_branch(repo_id, branch=revision)
                undo.callback(_quietly, api.delete_branch, repo_id, branch=revision)
            except HfHubHTTPError:
                api.create_branch(repo_id, branch=revision, exist_ok=True)
        yield repo_id
        undo.pop_all()


def _check_privacy(api: HfApi, repo_id: str, private: bool) -> None:
    if private and api.model_info(repo_id).private is False:
        raise ValueError("it exists and is public, and --private was asked for; make it private on the Hub first")


def _remove_if_empty(api: HfApi, repo_id: str) -> None:
    """A commit whose answer was lost may have arrived all the same."""
    with suppress(Exception):  # The failure to report is the first one.
        if set(api.list_repo_files(repo_id)) <= {".gitattributes"}:
            api.delete_repo(repo_id)


def _quietly(function: Callable[..., Any], *arguments: Any, **options: Any) -> None:
    with suppress(Exception):
        function(*arguments, **options)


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
