"""Encrypts a sweep's secrets.

The database holds the encrypted values and the storage holds their key, so neither reveals them alone.
"""

import io
import json
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict

from tuner.artifacts.backends import Backend


class Sealed(TypedDict):
    key: str  # the name of the key's file
    values: str


def seal(backend: Backend, values: Mapping[str, str]) -> Sealed:
    from cryptography.fernet import Fernet  # not in the base install

    name, key = uuid.uuid4().hex, Fernet.generate_key()
    backend.put(_key_file(name), io.BytesIO(key))
    return {"key": name, "values": Fernet(key).encrypt(json.dumps(values).encode()).decode()}


def unseal(backend: Backend, sealed: Sealed) -> dict[str, str]:
    from cryptography.fernet import Fernet

    with backend.open(_key_file(sealed["key"])) as key:
        return dict(json.loads(Fernet(key.read()).decrypt(sealed["values"])))


def destroy(backend: Backend, sealed: Sealed) -> None:
    backend.remove(_key_file(sealed["key"]))


def _key_file(name: str) -> Path:
    return Path("keys", name)
