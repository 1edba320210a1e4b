"""`train --push-to-hub`, which uploads by the rules of `push`."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformers import PreTrainedModel

from ..checkpoints.checkpoint import Checkpoint
from ..hub.cards import CONFIG_KEY
from ..hub.push import PushReport, check_access, push
from ..hub.repository import Repository

logger = logging.getLogger("longconvert")


@dataclass(frozen=True)
class Upload:
    repository: Repository  # As it was before the run.
    public: bool
    revision: str | None
    token: str | None
    every_save: bool

    def check_same_model(self, model: PreTrainedModel, source: Checkpoint) -> None:
        """Refuse, before it is trained, a model that would replace another."""
        config = json.loads(model.config.to_json_string()) | {"architectures": [type(model).__name__]}
        base_model = source.hub_id or config.get(CONFIG_KEY, {}).get("base_model")
        if self.repository.holds_another_model(config, base_model):
            raise FileExistsError(
                f"{self.repository.repo_id} holds another model. Choose another --hub-model-id, or train without "
                "--push-to-hub and then run `longconvert push` with --overwrite."
            )

    def send(self, folder: Path) -> PushReport:
        return push(folder, self.repository.repo_id, public=self.public, revision=self.revision, token=self.token)

    def send_checkpoint(self, folder: Path) -> None:
        try:
            self.send(folder)
        except ConnectionError as error:  # The run goes on, and the next upload makes up for this one.
            logger.warning("%s was not uploaded: %s", folder.name, error)


def plan_upload(given: dict[str, Any], output: Path, public: bool, token: str | None) -> Upload | None:
    """The upload that the `given` TrainingArguments ask for, if they do, once the Hub has shown that it would work."""
    if not given.get("push_to_hub"):
        if public:
            raise ValueError("--public is about the repository of --push-to-hub; give that too.")
        return None
    strategy = given.get("hub_strategy", "end")
    if strategy not in ("end", "every_save"):
        raise ValueError("hub_strategy must be end or every_save: only a model is uploaded, and no training state.")
    private = given.get("hub_private_repo")
    if public and private:
        raise ValueError("A repository is either --public or --hub-private-repo; give one of them.")
    public = public or private is False
    revision = given.get("hub_revision")
    repository = check_access(given.get("hub_model_id") or output.name, public, revision, token)
    return Upload(repository, public, revision, token, strategy == "every_save")
