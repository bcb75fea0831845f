"""Every example of the README and the manual runs.

A page's blocks run in order, in a folder that holds only `examples/`: `python` blocks in one
namespace, and the `$ wavemdp` and `$ python` lines of `console` blocks. A block with
`title="name"` is written to that file instead. `sh` blocks are set-up or long runs.
"""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if re.search("^```(python|console)", page.read_text(encoding="utf-8"), re.MULTILINE)
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, cli, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    namespace, ran = {"__name__": "__main__"}, 0
    for language, title, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if title:
            Path(title).write_text(text, encoding="utf-8")
        elif language == "python":
            exec(compile(text, page.name, "exec"), namespace)
            ran += 1
        elif language == "console":
            for line in re.findall(r"^\$ (.*)", text.replace("\\\n", " "), re.MULTILINE):
                program, *words = shlex.split(line, comments=True)
                if program == "python":
                    monkeypatch.setattr(sys, "argv", words)
                    runpy.run_path(words[0], run_name="__main__")
                else:
                    assert program == "wavemdp", line
                    cli(*words)
                ran += 1
    assert ran
