"""Finds out what kind of server is at an address, and which of its models is meant."""

from typing import Any

from fieldwise.backends.remote.connection import Connection, ForbiddenError
from fieldwise.backends.remote.llama_server import LlamaServer
from fieldwise.backends.remote.ollama import Ollama
from fieldwise.backends.remote.openai import OpenAiServer
from fieldwise.backends.remote.server import Server
from fieldwise.backends.remote.vllm import Vllm
from fieldwise.core.errors import ModelError


def connect(name: str | None, base_url: str, api_key: str | None) -> Server:
    """With no name, the server's only model."""
    connection = Connection(base_url, api_key)
    try:
        return _recognised(connection, name)
    except ForbiddenError:
        if name is None:
            raise
        return OpenAiServer(connection, {"id": name})  # a key may be allowed to ask a model, and not to list them
    except (LookupError, TypeError) as error:
        raise ModelError(f"{connection.root} does not answer as a model server does ({error!r}); correct it") from None


def _recognised(connection: Connection, name: str | None) -> Server:
    listings = ((api, connection.find(f"{api}/models").get("data")) for api in ("/v1", "", "/api"))
    api, listed = next(((api, listed) for api, listed in listings if listed), ("/v1", []))
    cards = {card["id"]: card for card in listed}
    owner = listed[0].get("owned_by") if listed else None
    if owner == "llamacpp":  # with one model, it answers to any name
        return LlamaServer(connection, _chosen(connection, name if len(cards) > 1 else None, cards))
    if owner == "vllm":
        return Vllm(connection, _chosen(connection, name, cards))
    if "version" in connection.probe("/api/version") and "models" in (found := connection.probe("/api/tags")):
        tags = {tag["name"].lower(): tag for tag in found["models"]}
        tagged = name and (name if ":" in name else f"{name}:latest").lower()
        return Ollama(connection, _chosen(connection, tagged, tags))
    if name is None:
        return OpenAiServer(connection, _chosen(connection, None, cards), api)
    return OpenAiServer(connection, cards.get(name, {"id": name}), api)  # a gateway need not list all that it serves


def _chosen(connection: Connection, name: str | None, models: dict[str, Any]) -> Any:
    if name in models or (name is None and len(models) == 1):
        return models[name or next(iter(models))]
    listed = ", ".join(list(models)[:12]) + ", ..." * (len(models) > 12)
    cause = "lists no models" if not models else f"has no model {name}" if name else "has several models"
    raise ModelError(f"{connection.root} {cause}; " + (f"name one of {listed}" if models else "load one there"))
