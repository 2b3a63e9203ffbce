import logging
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The real data and reference outputs that lie beside the checkout."""
    path = Path(__file__).resolve().parents[2] / "shared"
    if not (path / "data").is_dir():
        pytest.skip("needs the sample data in ../shared")
    return path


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
