# vqa-prep beside detectron2, which conda-forge builds and PyPI does not have. In the checkout:
#   micromamba create -y -p ./.conda -f environment.yml
# For a GPU, set python=3.11 and replace each "cpu*" with "cuda*".
name: vqa-prep
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2=0.6=cpu*
  - pytorch=*=cpu*
  - torchvision
  # From PyPI it would load the system's libstdc++, which is too old for conda-forge's libraries.
  # It must suit the `datasets` that pip adds, or pip would replace it.
  - pyarrow>=24
  - hypothesis
  - pytest
  - pip
  - pip:
      - --editable .[demo]  # the benchmark uses its photographs
