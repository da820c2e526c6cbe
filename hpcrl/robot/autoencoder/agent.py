"""What `hpcrl.load` says to an autoencoder."""

from typing import NoReturn

from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.store.models import SavedModel


def load(saved: SavedModel, task: str | None) -> NoReturn:
    raise UsageError(
        f"{saved.path} is an autoencoder, which does not act. Train a policy on it with "
        f"observation.autoencoder={saved.path}."
    )
