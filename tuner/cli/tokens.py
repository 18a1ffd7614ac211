"""`tuner token`."""

from tuner.cli import output
from tuner.client.client import Client


def create(name: str, read_only: bool, json: bool) -> None:
    created = Client().create_token(name, read_only=read_only)
    if json:
        output.as_json(created)
    else:
        output.note(f"Set TUNER_TOKEN to this token to act as {name}. It cannot be shown again.", "dim")
        output.say(created["token"])


def list_tokens(json: bool) -> None:
    tokens = Client().tokens()
    if json:
        output.as_json(tokens)
        return
    lines = [
        f"{t['name']}: {'read-only' if t['read_only'] else 'full'}, since {t['created_at'][:10]}"
        for t in tokens
    ]
    output.say("\n".join(lines) or "No named tokens yet. Create one with `tuner token create NAME`.")


def revoke(name: str, json: bool) -> None:
    Client().revoke_token(name)
    if json:
        output.as_json({"revoked": name})
    else:
        output.say(f"Revoked {name}.")
