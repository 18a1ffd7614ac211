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


def load_into(model: Any, checkpoint: dict[str, Any], name: str | None) -> None:
    """Load the tracked module `name`.

    The default is the one module whose keys equal the model's, or else "model".
    """
    state = _with_frozen(checkpoint, model) if name in (None, "model") else checkpoint["state"]
    keys = {_uncompiled(key): key for key in model.state_dict()}
    dicts = {each: saved for each, saved in state.items() if isinstance(saved, dict)}
    matching = [each for each, saved in dicts.items() if set(map(_uncompiled, saved)) == keys.keys()]
    chosen = name or (matching[0] if len(matching) == 1 else "model")
    if chosen not in dicts:
        raise InputError(
            f"say which tracked object to load, with name=. The trial tracked: {', '.join(state)}"
        )
    saved = dicts[chosen]
    if saved.keys() != set(keys.values()):  # a copy would lose the versions that a state dict carries
        saved = {keys.get(_uncompiled(key), key): value for key, value in saved.items()}
    from tuner.training.state.tracking import loadable

    try:
        model.load_state_dict(loadable(model, saved))
    except RuntimeError as error:
        raise InputError(
            f"the model does not fit the trial's {chosen!r}: build it from the trial's params. {error}"
        ) from None


def _with_frozen(checkpoint: dict[str, Any], model: Any) -> dict[str, Any]:
    """A Trainer's checkpoint has only checksums of its frozen weights, unless it is of the trial's end."""
    state: dict[str, Any] = checkpoint["state"]
    if frozen := checkpoint.get("frozen"):
        from tuner.training.state import hashes

        own = model.state_dict()
        for key in (
            key for key in frozen if key not in own or not hashes.has_checksum(own[key], frozen[key])
        ):
            raise InputError(
                f"only a trial's final checkpoint has its frozen weights, and the model's {key} is not the "
                "trial's: build the model as the script does"
            )
        state["model"].update({key: own[key] for key in frozen})
    return state


def _uncompiled(key: object) -> str:
    """`torch.compile` wraps a module, which adds a level to its keys."""
    return str(key).replace("_orig_mod.", "")
