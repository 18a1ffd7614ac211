"""Loads a trial's checkpoint. It uses `weights_only=True`, because another user may have written the file."""

from pathlib import Path
from typing import Any

from tuner.errors import InputError, TunerError


def read(path: Path) -> dict[str, Any]:
    try:
        import torch
    except ModuleNotFoundError:
        raise TunerError("a checkpoint needs PyTorch: install elastic-tuner with its [train] extra") from None
    checkpoint: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    return checkpoint


def load_into(model: Any, state: dict[str, Any], name: str | None) -> None:
    """Load the tracked module `name`.

    The default is the one module whose keys equal the model's, or else "model".
    """
    keys = model.state_dict().keys()
    matching = [each for each, saved in state.items() if isinstance(saved, dict) and saved.keys() == keys]
    chosen = name or (matching[0] if len(matching) == 1 else "model")
    if not isinstance(state.get(chosen), dict):
        raise InputError(
            f"say which tracked object to load, with name=. The trial tracked: {', '.join(state)}"
        )
    try:
        model.load_state_dict(state[chosen])
    except RuntimeError as error:
        raise InputError(
            f"the model does not fit the trial's {chosen!r}: build it from the trial's params. {error}"
        ) from None
