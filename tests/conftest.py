import functools
import logging
import os

import pytest
from hypothesis import settings

from benchmarks.support.data import DATA
from vqa_prep.core.devices import listed_gpus

if not listed_gpus():  # Triton reads this when it is imported, and then runs kernels on the CPU
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The real data of benchmarks/README.md."""
    if not DATA.is_dir():
        pytest.skip("needs the real data of benchmarks/README.md, in VQA_PREP_DATA")
    return DATA


@pytest.fixture(scope="session")
def beside_data(shared):
    """Return a function that finds a reference file beside the real data, or skips."""
    return lambda name: (
        shared.parent / name
        if (shared.parent / name).exists()
        else pytest.skip(f"needs {name} beside VQA_PREP_DATA")
    )


@pytest.fixture(scope="session")
def seeded(tmp_path_factory):
    """Return a function from `hub` or `milvlg` to the oracle's checkpoint in that layout."""
    from benchmarks.support.checkpoints import write_checkpoint

    folder = tmp_path_factory.mktemp("seeded")
    yield functools.cache(lambda layout: write_checkpoint(layout, folder / f"{layout}.pth"))
    for path in folder.iterdir():  # 262 MB each
        path.unlink()


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run the command in this process, which spares each call Beam's start-up."""
    from vqa_prep.cli.main import main

    def run(*arguments, status=0):
        monkeypatch.setattr("sys.argv", ["vqa-prep", *map(str, arguments)])
        try:
            with pytest.raises(SystemExit) as ended:
                main()
        finally:
            logging.disable(logging.NOTSET)
        out, err = capsys.readouterr()
        assert status in (None, ended.value.code or 0), out + err
        assert "VQA_PREP_DEBUG" not in err, err  # an error that nothing explained
        return out + err

    return run
