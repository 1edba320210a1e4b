"""Fetching some of a checkpoint's files from the Hub, with errors that name the cause."""

from pathlib import Path

from huggingface_hub import errors as hub_errors
from huggingface_hub import snapshot_download

OTHER_FORMATS = ["onnx/*", "openvino/*", "coreml/*", "checkpoint-*", "runs/*"]


def download(hub_id: str, patterns: list[str], revision: str | None, token: str | bool | None) -> Path:
    """The cache's folder for a model, once it holds the files that match `patterns`."""
    try:
        folder = snapshot_download(
            hub_id, revision=revision, token=token, allow_patterns=patterns, ignore_patterns=OTHER_FORMATS
        )
    except hub_errors.HFValidationError as error:
        raise FileNotFoundError(f"{hub_id} is neither a folder nor a Hub id; check the path.") from error
    except hub_errors.RevisionNotFoundError as error:
        raise FileNotFoundError(f"{hub_id} has no revision {revision!r} on the Hub.") from error
    except Exception as error:  # The client lets some errors of its HTTP library through, such as a proxy's.
        if _is_absent_or_forbidden(error):
            raise FileNotFoundError(
                f"{hub_id} is not a folder, and the Hub has no such model that you may read; check the name, "
                "or run `hf auth login` if it is private or gated."
            ) from error
        if _is_unreachable(error):
            cached = "only partly" if hasattr(error, "snapshot_path") else "not"
            raise ConnectionError(
                f"{hub_id} is not a folder, is {cached} in the cache, and the Hub could not be reached; check "
                "the name and your network connection."
            ) from error
        raise
    return Path(folder)


def _is_absent_or_forbidden(error: Exception) -> bool:
    response = getattr(error.__cause__ or error, "response", None)
    status = getattr(response, "status_code", None)
    return isinstance(error, hub_errors.RepositoryNotFoundError) or status in (401, 403, 404)


def _is_unreachable(error: Exception) -> bool:
    is_transport_error = type(error).__module__.startswith("httpx")
    return is_transport_error or isinstance(error, hub_errors.LocalEntryNotFoundError | hub_errors.HfHubHTTPError)
