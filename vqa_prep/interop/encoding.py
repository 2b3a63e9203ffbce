"""Write JSON and pickles one record at a time, so that memory does not grow with a dataset.

The JSON stays ASCII, because trainers open it in the locale's encoding.
"""

import json
import pickle
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from vqa_prep.interop.target import Output

# A function that yields a file's records. It is called only when the file is written.
Records = Callable[[], Iterable[Any]]


def json_file(name: str, value: Any) -> Output:
    """Return an Output that writes `value` as JSON."""
    return Output(name, lambda path: path.write_text(json.dumps(value)))


def pickle_file(name: str, value: Any, protocol: int = 2) -> Output:
    """Return an Output that pickles `value`. Protocol 2 is the newest that Python 2 reads."""
    return Output(name, lambda path: path.write_bytes(pickle.dumps(value, protocol)))


def lines_file(name: str, lines: Records, images: int = 0) -> Output:
    """Return an Output that writes the bytes that `lines` yields. It adds no line ends."""

    def write(path: Path) -> None:
        with path.open("wb") as stream:
            stream.writelines(lines())

    return Output(name, write, images)


def json_lines_file(name: str, records: Records) -> Output:
    """Return an Output that writes one JSON record on each line."""
    return lines_file(name, lambda: (f"{json.dumps(record)}\n".encode() for record in records()))


def json_list_file(
    name: str, records: Records, key: str | None = None, header: dict[str, Any] | None = None
) -> Output:
    """Return an Output that writes the records as a JSON list.

    With `key`, it writes an object: the fields of `header`, and then the list under that key.
    """
    before, _, after = json.dumps({**(header or {}), key: []} if key else []).rpartition("[]")

    def lines() -> Iterable[bytes]:
        yield f"{before}[".encode()
        for position, record in enumerate(records()):
            yield f"{',' if position else ''}\n{json.dumps(record)}".encode()
        yield f"\n]{after}\n".encode()

    return lines_file(name, lines)


def pickle_list_file(name: str, records: Records) -> Output:
    """Return an Output that pickles the records as one list, without holding them all."""

    def opcodes() -> Iterable[bytes]:
        yield pickle.PROTO + b"\x02" + pickle.EMPTY_LIST
        for record in records():
            yield pickle.dumps(record, 2)[2:-1] + pickle.APPEND  # without its PROTO and STOP
        yield pickle.STOP

    return lines_file(name, opcodes)
