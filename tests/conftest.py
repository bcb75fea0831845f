import json
import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("MPLBACKEND", "Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


@pytest.fixture
def examples():
    return ROOT / "examples"


@pytest.fixture
def shared():
    """The folder of outside data beside the checkout."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("no outside data")
    return folder


class Command:
    """Runs `wavemdp ...` in this process."""

    def __init__(self, capsys):
        self.capsys = capsys

    def run(self, *words):
        from wavemdp.cli.main import main

        with pytest.raises(SystemExit) as stop:
            main([str(word) for word in words])
        return stop.value.code, *self.capsys.readouterr()

    def __call__(self, *words):
        """What a command that succeeds prints."""
        code, out, err = self.run(*words)
        assert code == 0, err
        return out

    def json(self, *words):
        return json.loads(self(*words, "--json"))

    def error(self, *words):
        """The message of a command that is refused."""
        code, out, err = self.run(*words)
        assert (code, out) == (2, "")
        assert "Traceback" not in err
        return err


@pytest.fixture
def cli(capsys):
    return Command(capsys)
