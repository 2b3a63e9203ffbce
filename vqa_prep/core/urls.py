"""Keep the secrets in URLs out of every file and message.

A URL's query and credentials are replaced, as soon as it arrives, by a hash of them:
`https://host/qa.csv?sig=SECRET` becomes `https://hidden-1a2b3c4d5e6f@host/qa.csv`. That form still
ends in the file's name, and tells two queries apart. Only `reveal` gives the real URL back. The
secrets lie in an environment variable, which workers and Slurm tasks inherit.
"""

import hashlib
import json
import os
import re
from typing import Any

from vqa_prep.core.errors import UsageError, VqaPrepError

VARIABLE = "VQA_PREP_URL_SECRETS"
_URL = re.compile(r"([a-z][a-z0-9+]+://)([^/?#]*@)?([^?#]*)([?#].*)?", re.DOTALL | re.IGNORECASE)
_MARK = re.compile(r"hidden-[0-9a-f]{12}@")
# In these schemes, what stands before the @ is the name of a container or a bucket.
_NAMED_CONTAINERS = ("abfs://", "abfss://", "az://", "wasb://", "wasbs://", "oci://")


def without_secrets(text: str) -> str:
    """Return a URL with its secrets replaced by their hash, and any other text as it is."""
    return _split(text)[0] if "://" in text else text


def hide(text: str) -> str:
    """Replace a URL's secrets by their hash, and remember them so that it can still be opened."""
    if re.match(r"\w+://[^/?#]*:[^/?#]*@", text):
        raise UsageError(
            "A URL holds a password. Give credentials through the environment or fsspec's "
            "config instead."
        )
    safe, secrets = _split(text)
    if secrets:
        learn(secrets)
    return safe


def learn(secrets: dict[str, list[str]]) -> None:
    """Add secrets, keyed by their `hidden-HASH@` marks, to those that this process knows."""
    os.environ[VARIABLE] = json.dumps(_known() | secrets)


def all_without_secrets(value: Any) -> Any:
    """Return JSON data with the secrets of each URL replaced by their hash."""
    # Stored by an earlier release: URLs with their secrets, in manifests and in job.json.
    if isinstance(value, dict):
        return {without_secrets(key): all_without_secrets(each) for key, each in value.items()}
    if isinstance(value, list):
        return [all_without_secrets(each) for each in value]
    return without_secrets(value) if isinstance(value, str) else value


def is_forgotten(location: str) -> bool:
    """Return whether a URL needs a secret that only an earlier command was given."""
    mark = _mark_of(location)
    return mark is not None and mark not in _known()


def reveal(location: str) -> str:
    """Put back the secrets that `hide` took from a URL. Any other location is returned as it is."""
    mark = _mark_of(location)
    if mark is None:
        return location
    if is_forgotten(location):
        raise VqaPrepError(
            f"{location} needs the query or credentials that it was first given with, which are "
            "never stored. Give the whole URL again."
        )
    credentials, query = _known()[mark]
    return location.replace(mark, credentials, 1) + query


def redact(message: str) -> str:
    """Return a message without URLs' secrets, which another library's error may quote."""
    message = re.sub(r"""\w+://[^\s'"<>]+""", lambda url: without_secrets(url[0]), message)
    for secret in (part for parts in _known().values() for part in parts if len(part) > 8):
        message = message.replace(secret.strip("?@"), "...")
    return message


def _split(text: str) -> tuple[str, dict[str, list[str]]]:
    """Return a URL with its secrets hidden, and those secrets by the mark that replaced them."""
    if not (url := _URL.fullmatch(text)):
        return text, {}
    scheme, credentials, place, query = url.groups("")
    if _MARK.match(credentials):
        return text, {}
    if scheme in _NAMED_CONTAINERS:
        credentials, place = "", credentials + place
    if not credentials and not query:
        return text, {}
    digest = hashlib.sha256((credentials + query).encode(errors="replace")).hexdigest()
    mark = f"hidden-{digest[:12]}@"
    return scheme + mark + place, {mark: [credentials, query]}


def _mark_of(location: str) -> str | None:
    found = _MARK.match(location.partition("://")[2])
    return found[0] if found else None


def _known() -> dict[str, list[str]]:
    return json.loads(os.environ.get(VARIABLE, "{}"))
