"""Encrypts a sweep's secrets.

The database holds the encrypted values and the storage holds their key, so neither reveals them alone.
"""

import io
import json
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict

from tuner.artifacts import private
from tuner.artifacts.backends import Backend, Folder

KEYS = Path("keys")


class Sealed(TypedDict):
    key: str  # the name of the key's file
    values: str


def seal(backend: Backend, values: Mapping[str, str]) -> Sealed:
    from cryptography.fernet import Fernet  # not in the base install

    name, key = uuid.uuid4().hex, Fernet.generate_key()
    if isinstance(backend, Folder):  # so that no other user can open the key before its mode is set
        backend.if_mounted(lambda: (backend.root / KEYS).mkdir(mode=0o700, exist_ok=True))
    backend.put(KEYS / name, io.BytesIO(key))
    if isinstance(backend, Folder):
        private.restrict(backend.root / KEYS / name)
    return {"key": name, "values": Fernet(key).encrypt(json.dumps(values).encode()).decode()}


def unseal(backend: Backend, sealed: Sealed) -> dict[str, str]:
    from cryptography.fernet import Fernet

    with backend.open(KEYS / sealed["key"]) as key:
        return dict(json.loads(Fernet(key.read()).decrypt(sealed["values"])))


def destroy(backend: Backend, sealed: Sealed) -> None:
    backend.remove(KEYS / sealed["key"])
