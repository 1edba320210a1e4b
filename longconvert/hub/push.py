"""Uploading a checkpoint to the Hub in one commit."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import validate_repo_id

from ..checkpoints.checkpoint import Checkpoint, read_json
from ..common.folders import PathLike
from ..common.model_files import model_files, other_files
from ..common.reports import Report
from .cards import card_for_hub
from .client import hub_client
from .completeness import check_complete
from .edits import keep_hub_edits
from .repository import Repository, is_onnx, read_repository


class PushReport(Report):
    """`files` has each uploaded file's size in bytes, and `removed` the outdated files that the commit deleted."""

    repo_id: str
    dry_run: bool
    files: dict[str, int]
    left_out: list[str]
    removed: list[str] = []
    visibility: str | None = None
    url: str | None = None


def push(
    model: PathLike,
    repo_id: str,
    *,
    public: bool = False,
    private: bool = False,
    overwrite: bool = False,
    revision: str | None = None,
    create_pr: bool = False,
    dry_run: bool = False,
    token: str | None = None,
) -> PushReport:
    """Upload a model's own files in one commit, and return a report. The folder is not changed.

    Args:
        model: The checkpoint's folder.
        repo_id: Such as `me/roberta-4096`. If it does not exist, it is made, and private.
        public: Allow the model to be public: make a new repository public, or upload to one that is.
        private: State the default: a new repository is private, and a public one is refused.
        overwrite: Replace another model in the repository. A new version of the same model needs no permission.
        revision: The branch to commit to, made if it does not exist.
        create_pr: Open a pull request.
        dry_run: List the files, and contact nobody.
        token: By default that of `hf auth login` or `HF_TOKEN`.
    """
    if public and private:
        raise ValueError("A repository is either --public or --private; give one of them.")
    if not Path(model).expanduser().is_dir():
        raise FileNotFoundError(f"{model} is not a folder; `push` uploads a local checkpoint.")
    validate_repo_id(repo_id)
    checkpoint = Checkpoint(model)
    check_complete(checkpoint)

    folder = checkpoint.folder
    card = card_for_hub(folder, repo_id, revision)
    sizes = {name: (folder / name).stat().st_size for name in _files_to_upload(checkpoint)}
    sizes["README.md"] = len(str(card).encode())
    left_out = [name for name in other_files(Path(model).expanduser()) if name not in sizes]
    report = PushReport(repo_id=repo_id, dry_run=dry_run, files=sizes, left_out=left_out)
    if dry_run:
        return report

    with hub_client(repo_id, token) as api:
        repository = read_repository(api, repo_id, revision)
        _check_visibility(repository, public)
        config = read_json(folder / "config.json")
        is_another_model = repository.holds_another_model(config, card.data.get("base_model"), is_onnx(sizes))
        if is_another_model and not (overwrite or create_pr):
            raise FileExistsError(
                f"{repository.repo_id} holds another model; choose another repository, or replace it with --overwrite."
            )
        card = keep_hub_edits(card_for_hub(folder, repository.repo_id, revision), repository.card)
        report.removed = repository.outdated_by(folder, sizes)

        operations: list[CommitOperation] = [CommitOperationAdd("README.md", str(card).encode())]
        operations += [CommitOperationAdd(name, folder / name) for name in sizes if name != "README.md"]
        operations += [CommitOperationDelete(name) for name in report.removed]
        with _created(api, repository, public):
            if revision not in (None, "main") and not repository.has_branch:
                api.create_branch(repository.repo_id, branch=revision, exist_ok=True)
            commit = api.create_commit(
                repository.repo_id,
                operations,
                commit_message="Upload with longconvert",
                revision=revision,
                create_pr=create_pr,
            )

    is_private = repository.private if repository.exists else not public
    report.repo_id = repository.repo_id
    report.files["README.md"] = len(str(card).encode())
    report.visibility = "private" if is_private else "public"
    report.url = commit.pr_url or commit.commit_url
    return report


def check_access(repo_id: str, public: bool, revision: str | None, token: str | None) -> Repository:
    """Refuse a later push now, as far as that can be told without making anything, and return the repository."""
    validate_repo_id(repo_id)
    with hub_client(repo_id, token) as api:
        repository = read_repository(api, repo_id, revision)
        _check_visibility(repository, public)
        try:
            user = api.whoami()
        except HfHubHTTPError as error:
            if error.response.status_code == 401:
                raise
            return repository  # Some mirrors do not say who the user is.
        if user.get("auth", {}).get("accessToken", {}).get("role") == "read":
            raise ValueError("the token may only read; use one with write access")
        namespaces = [account["name"].casefold() for account in (user, *user.get("orgs", []))]
        if not repository.exists and repository.repo_id.partition("/")[0].casefold() not in namespaces:
            raise ValueError(f"the token's user, {user['name']}, may not make a repository there")
    return repository


def _files_to_upload(checkpoint: Checkpoint) -> list[str]:
    """The model's files, with any that its kind of tokenizer keeps under a name of its own."""
    vocabulary_files = getattr(checkpoint.tokenizer, "vocab_files_names", {}).values()
    present = [name for name in vocabulary_files if (checkpoint.folder / name).is_file()]
    return sorted({*model_files(checkpoint.folder), *present})


def _check_visibility(repository: Repository, public: bool) -> None:
    if not (repository.private or public):
        raise ValueError("it is public; pass --public to publish the model, or make the repository private first")


@contextmanager
def _created(api: HfApi, repository: Repository, public: bool) -> Iterator[None]:
    """Make the repository if it does not exist, and remove it again if the block fails and leaves it empty."""
    if repository.exists:
        yield
        return
    api.create_repo(repository.repo_id, private=not public)
    try:
        yield
    except BaseException:
        with suppress(Exception):  # The failure to report is the first one.
            if set(api.list_repo_files(repository.repo_id)) <= {".gitattributes"}:
                api.delete_repo(repository.repo_id)
        raise
