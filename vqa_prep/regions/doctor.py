"""The `doctor` command: list what this machine has, and try an extraction on it."""

import importlib.util
import platform
import time
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

from vqa_prep.core.devices import choose_device, describe_device, listed_gpus, usable_cores
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.version import __version__
from vqa_prep.regions.settings import RegionSettings
from vqa_prep.regions.weights import weights

# The packages to look for, by their import names.
_REQUIRED = (
    *("torch", "torchvision", "numpy", "cv2", "PIL", "h5py", "pyarrow"),
    *("apache_beam", "dask", "fsspec", "huggingface_hub", "timm", "transformers"),
)
_OPTIONAL = {
    "s3fs": ("for s3:// locations", 'pip install ".[s3]"'),
    "skimage": ("for the demo", 'pip install ".[demo]"'),
    "spacy": ("for its parsers", 'pip install ".[spacy]"'),
    "stanza": ("for its parser", 'pip install ".[stanza]"'),
    "detectron2": ("for its detectors", "micromamba create -y -p ./.conda -f environment.yml"),
}


@dataclass
class Diagnosis:
    """What `doctor` reports."""

    versions: dict[str, str]
    machine: str
    gpus: list[str]
    device: str | None = None
    weights: str | None = None
    weights_check: str | None = None
    path: dict[str, Any] | None = None  # the kernels and precision that extraction would use
    trials: list[dict[str, Any]] = field(default_factory=list)
    missing: list[dict[str, str]] = field(default_factory=list)  # `what`, and its `command`
    problems: list[str] = field(default_factory=list)


def diagnose(settings: RegionSettings) -> Diagnosis:
    """Examine this machine without downloading anything. A failure is listed in `problems`."""
    machine = f"{platform.platform()}, {usable_cores()} cores"
    found = Diagnosis(_versions(), machine, listed_gpus())
    for module in _REQUIRED:
        if not importlib.util.find_spec(module):
            found.missing.append({"what": module, "command": "pip install ."})
            found.problems.append(f"{module} is not installed. Run pip install . in the checkout.")
    for module, (use, command) in _OPTIONAL.items():
        if not importlib.util.find_spec(module):
            found.missing.append({"what": f"{module} (optional, {use})", "command": command})
    try:
        _try_extraction(settings, found)
    except UsageError:
        raise
    except VqaPrepError as error:
        found.problems.append(str(error))
    except Exception as error:  # a broken installation can raise anything
        found.problems.append(f"Extraction fails with {type(error).__name__}: {error}")
    return found


def _versions() -> dict[str, str]:
    versions = {"vqa-prep": __version__, "python": platform.python_version()}
    distributions = metadata.packages_distributions()
    for module in (*_REQUIRED, "triton", *_OPTIONAL):
        versions |= {name: metadata.version(name) for name in distributions.get(module, ())}
    return versions


def _try_extraction(settings: RegionSettings, found: Diagnosis) -> None:
    """Run butd on the package's cat photograph, and put its device, checks and speed in `found`."""
    import torch

    from vqa_prep.regions.backends.butd import seeded
    from vqa_prep.regions.backends.butd.cat_check import require_cat
    from vqa_prep.regions.backends.butd.detector import ButdDetector
    from vqa_prep.regions.backends.butd.weights import convert, load_weights

    found.versions["torch's CUDA"] = torch.version.cuda or "none"
    found.machine += f", {torch.backends.cpu.get_cpu_capability()}"
    device = choose_device(settings.device)
    found.device = describe_device(device)
    if absent := weights.missing_download(settings):
        command = f"hf download {absent.replace('@', ' --revision ')} {settings.spec.files[0]}"
        found.missing.append({"what": f"{absent} (the first run fetches it)", "command": command})
        found.weights = f"seeded ones, in place of {absent}"
        found.weights_check = "not run, since the trained weights are not downloaded"
        detector = ButdDetector(convert(seeded.seeded_tensors("hub"), "seeded"), settings, device)
    else:
        found.weights = weights.weights_source(settings)
        (checkpoint,) = weights.weight_files(settings)
        detector = ButdDetector(load_weights(checkpoint), settings, device)
        try:
            found.weights_check = f"passed; they see {require_cat(detector, checkpoint)}"
        except VqaPrepError as error:
            found.weights_check = "failed: they see no cat in a photograph of one"
            # Extraction stops for a missing cat only if the weights are the default ones.
            if weights.are_default(settings):
                found.problems.append(str(error))

    rate = _images_a_second(detector)
    found.trials = [vars(trial) | {"path": str(trial.path)} for trial in detector.trials]
    chosen = detector.paths[0]
    error_of = {trial.path: trial.error for trial in detector.trials}
    found.path = {"path": str(chosen), "error": error_of.get(chosen, 0.0), "images_a_second": rate}
    found.problems += [f"The {path} path failed: {why}." for path, why in detector.failures.items()]


def _images_a_second(detector: Any) -> float:
    """Return the images extracted a second, from JPEG to features, after a warm-up."""
    from vqa_prep.regions.runtime.compute_paths import PHOTOGRAPH

    group = [PHOTOGRAPH] * detector.group_size
    list(detector.extract(group))
    images, started = group * (1 if detector.device.type == "cpu" else 16), time.perf_counter()
    list(detector.extract(images))
    return len(images) / (time.perf_counter() - started)
