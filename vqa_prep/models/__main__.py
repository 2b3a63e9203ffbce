"""`python -m vqa_prep.models` is the `vqa-prep` command, under a name that suits torchrun."""

import runpy

runpy.run_module("vqa_prep", run_name="__main__")
