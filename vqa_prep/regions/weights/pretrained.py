"""Load a transformers model from a local folder, without running any code from that folder."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.logs import at_level


def load_pretrained(kind: Any, folder: Path, **options: Any) -> Any:
    """Load a model of class `kind` quietly, in float32. Raise if its checkpoint lacks a weight.

    A pickled checkpoint goes through torch's restricted loader.
    """
    options |= {"local_files_only": True, "weights_only": True, "dtype": torch.float32}
    had_bars = transformers.logging.is_progress_bar_enabled()
    transformers.logging.disable_progress_bar()
    try:
        with at_level("transformers", logging.ERROR):
            model, report = kind.from_pretrained(folder, output_loading_info=True, **options)
    finally:
        if had_bars:
            transformers.logging.enable_progress_bar()
    if report["missing_keys"]:  # transformers would fill them with random numbers
        raise ValueError(f"it lacks {min(report['missing_keys'])}")
    return model


def load_helper(kind: Any, folder: Path) -> Any:
    """Load a model's image processor or tokeniser."""
    with at_level("transformers", logging.ERROR):
        return kind.from_pretrained(folder, local_files_only=True, trust_remote_code=False)


@contextmanager
def loading(source: str) -> Iterator[None]:
    """Turn any error in the block into one message that the model `source` does not load."""
    try:
        yield
    except VqaPrepError:
        raise
    except Exception as error:  # transformers and its readers of files raise many kinds
        raise VqaPrepError(
            f"{source} does not load as the model that its config.json describes "
            f"({error!r:.200}). Fetch the model again, or name another as --weights."
        ) from None
