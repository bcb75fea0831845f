"""Run the commands of gallery.md, and put small copies of their figures in images/."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

DOCS = Path(__file__).parent
SCALE = 0.5  # plots are saved at 200 dots an inch, and a screen needs half of that
COLOURS = 128  # enough for smooth lines, at a third of the bytes

page = (DOCS / "gallery.md").read_text(encoding="utf-8")
search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
with TemporaryDirectory() as folder:
    shutil.copytree(DOCS.parent / "examples", Path(folder, "examples"))
    for commands in re.findall(r"^```sh\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        shell = ["sh", "-evc", commands]
        subprocess.run(shell, cwd=folder, env=os.environ | {"PATH": search_path}, check=True)
    for drawn in Path(folder).glob("*.png"):
        image = Image.open(drawn).convert("RGB")
        image = image.resize([round(SCALE * side) for side in image.size], Image.Resampling.LANCZOS)
        image.quantize(COLOURS).save(DOCS / "images" / drawn.name, optimize=True)
