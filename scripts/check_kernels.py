"""Compile every Triton kernel that butd can launch, and read the machine code. Needs no GPU.

    python scripts/check_kernels.py [75 80 90]

It fails if a kernel spills registers or, from sm_80 on, if a convolution lacks tensor-core
instructions or asynchronous 16-byte loads, or stops its tensor cores inside its loop. Each
architecture takes about half a minute.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

os.environ.pop("TRITON_INTERPRET", None)
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import torch
import triton
from triton.backends.compiler import GPUTarget

from vqa_prep.regions.backends.butd import architecture, seeded, tiles
from vqa_prep.regions.backends.butd.network import build_layers
from vqa_prep.regions.backends.butd.weights import convert
from vqa_prep.regions.runtime.compute_paths import FUSED

# The shared memory that one program may have on the smallest GPU of each generation.
SHARED_BYTES = {75: 64 * 1024, 80: 99 * 1024, 90: 227 * 1024}
TENSOR_CORES = {80: "HMMA", 90: "HGMMA"}


class AbsentGpu:
    """A stand-in for Triton's GPU driver, with just enough to compile kernels."""

    def __init__(self, capability):
        self.capability = capability

    def get_current_device(self):
        return self.capability  # Triton keeps its compiled kernels by device

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)


class NeverTuned(dict):
    """A cache of tuned tiles that always misses, so that every layer compiles all its tiles."""

    def __contains__(self, work):
        return False


def compile_all(weights, capability):
    """Run the network with launches that only compile.

    Return each distinct kernel with its name, and the set of those that are a layer's last resort.
    """
    compiled, fallbacks, run = {}, set(), triton.JITFunction.run

    def compile_only(function, *arguments, **options):
        kernel = run(function, *arguments, **options | {"warmup": True})
        given = dict(zip(function.arg_names, arguments, strict=False)) | options
        parts = {"x_low": "split", "table": "table", "add_high": "add", "add_table": "gather"}
        words = [word for name, word in parts.items() if given.get(name) is not None]
        words += ["mean"] * (given.get("MEAN_OF", 1) > 1)
        tile = "x".join(str(value) for name, value in given.items() if name.startswith("TILE"))
        compiled[kernel] = " ".join([function.__name__, *words, tile])
        compile_only.latest = kernel

    def try_each(candidates, launch):
        for tile in candidates:
            launch(tile)
        fallbacks.add(compile_only.latest)
        return candidates[-1]

    triton.runtime.driver.set_active(AbsentGpu(capability))
    with (
        patch.object(triton.JITFunction, "run", compile_only),
        patch.object(tiles, "capability", lambda _: capability),
        patch.object(tiles, "fastest", try_each),
    ):
        backbone, res5 = build_layers(weights, torch.device("cpu"), FUSED)
        backbone.tuned, res5.tuned = NeverTuned(), NeverTuned()
        (images,) = backbone.load([torch.zeros(64, 80, 3)])
        maps = architecture.res4(backbone, images)
        architecture.rpn(backbone, maps)
        backbone.suppress(torch.zeros(1, 99, 4), torch.zeros(1, 99), 300)
        places = torch.zeros(architecture.GRID_BLOCK, 49, dtype=torch.long)
        architecture.res5(res5, backbone.rows(maps), torch.zeros(9, dtype=torch.long), places)
    return compiled, fallbacks


def inspect(kernel):
    """Return a kernel's registers, its bytes of local memory, and its instructions."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(kernel.asm["cubin"])
        command = triton.knobs.nvidia.cuobjdump.path, file.name
        usage, code = (
            subprocess.run([*command, flag], capture_output=True, text=True, check=True).stdout
            for flag in ("-res-usage", "-sass")
        )
    registers, stack, local = (
        int(re.search(rf"{name}:(\d+)", usage)[1]) for name in ("REG", "STACK", "LOCAL")
    )
    return registers, stack + local, code


def full_waits_in_loops(kernel):
    """Count the places where an innermost loop waits for all of its tensor-core products.

    Such a wait leaves the tensor cores idle in every step. Triton's GPU IR is indented by nesting.
    """
    count, loops = 0, []  # of each open loop: its indent, and its full waits, or None if it nests
    for line in kernel.asm["ttgir"].splitlines():
        indent = len(line) - len(line.lstrip())
        if loops and indent <= loops[-1][0]:
            count += loops.pop()[1] or 0
        if "scf.for" in line:
            loops = [[outer, None] for outer, _ in loops] + [[indent, 0]]
        elif loops and loops[-1][1] is not None:
            loops[-1][1] += bool(re.search(r"warp_group_dot_wait.*pendings = 0\b", line))
    return count


def main():
    weights, failed = convert(seeded.seeded_tensors("hub"), "seeded"), 0
    os.environ["PATH"] += os.pathsep + str(Path(triton.knobs.nvidia.nvdisasm.path).parent)
    for capability in map(int, sys.argv[1:] or SHARED_BYTES):
        compiled, fallbacks = compile_all(weights, capability)
        for kernel, name in compiled.items():
            registers, spilled, code = inspect(kernel)
            faults = [f"spills {spilled} bytes"] if spilled else []
            wanted = TENSOR_CORES.get(capability) if name.startswith("convolve") else None
            if wanted and wanted not in code:
                faults.append(f"has no {wanted}")
            if wanted and (not re.search(r"LDGSTS\S*\.128", code) or "LDG.E.U16" in code):
                faults.append("does not load asynchronously, 16 bytes at a time")
            if full_waits_in_loops(kernel):
                faults.append("waits for all of its products inside a loop")
            if kernel in fallbacks and kernel.metadata.shared > SHARED_BYTES[capability]:
                faults.append("is the last resort, and does not fit in shared memory")
            failed += bool(faults)
            sizes = f"{registers:3} registers, {kernel.metadata.shared // 1024:3} KiB shared"
            print(f"sm_{capability} {name:40} {sizes}: {'; '.join(faults) or wanted or 'ok'}")
    if failed:
        sys.exit(f"{failed} kernels failed.")


if __name__ == "__main__":
    main()
