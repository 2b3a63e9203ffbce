"""Load a transformers model from a local folder: whole, quietly, and running none of its code."""

import logging
from pathlib import Path
from typing import Any

import transformers

from vqa_prep.core.logs import at_level


def load_pretrained(kind: Any, folder: Path) -> Any:
    had_bars = transformers.logging.is_progress_bar_enabled()
    transformers.logging.disable_progress_bar()
    try:
        with at_level("transformers", logging.ERROR):
            model, report = kind.from_pretrained(
                folder, local_files_only=True, use_safetensors=True, output_loading_info=True
            )
    finally:
        if had_bars:
            transformers.logging.enable_progress_bar()
    if report["missing_keys"]:  # transformers would fill them with random numbers
        raise ValueError(f"it lacks {min(report['missing_keys'])}")
    return model
