"""Files saved by every released format version still open, whole."""

import io
import json
import re
import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from saved_files import FOLDER, numbers

import wavemdp as wm

FILES = sorted(FOLDER.glob("*/*.wmdp"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_released_file_gives_its_numbers(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    np.testing.assert_allclose(numbers(wm.load(path)), expected, atol=1e-6)


def test_a_fresh_process_opens_them_all():
    code = "import sys, wavemdp; print(len([wavemdp.load(path) for path in sys.argv[1:]]))"
    assert int(subprocess.check_output([sys.executable, "-c", code, *FILES])) == len(FILES)


def test_every_stored_class_is_in_some_file():
    sources = "".join(path.read_text("utf-8") for path in Path(wm.__file__).parent.rglob("*.py"))
    held = set()
    for path in FILES:
        with zipfile.ZipFile(path) as archive:
            held |= {tag for tag, _ in json.loads(archive.read("wavemdp.json"))["objects"]}
    assert set(re.findall(r'saved\("(.+?)"', sources)) <= held


@pytest.mark.parametrize("name", ["lasso", "td", "link"])
@pytest.mark.parametrize("edit", [lambda a: a[:-1], lambda a: ~a.astype(int), lambda a: a + 0.5])
def test_an_edited_file_with_no_checksums_is_refused_or_usable(name, edit, tmp_path):
    with zipfile.ZipFile(FOLDER / "format-1" / f"{name}.wmdp") as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    for edited in [member for member in members if member.endswith(".npy")]:
        np.save(buffer := io.BytesIO(), edit(np.atleast_1d(np.load(io.BytesIO(members[edited])))))
        with zipfile.ZipFile(tmp_path / "edited", "w") as archive:
            for member, content in (members | {edited: buffer.getvalue()}).items():
                archive.writestr(member, content)
        with suppress(wm.DataError):
            np.asarray(wm.load(tmp_path / "edited").values)
