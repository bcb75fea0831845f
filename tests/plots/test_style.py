import matplotlib
from matplotlib.figure import Figure

import wavemdp as wm


def test_a_pdf_embeds_truetype_fonts_however_it_is_saved(tmp_path):
    before = matplotlib.rcParams["pdf.fonttype"]
    wm.plots.error_curve({10: 0.5}, "Δ").savefig(tmp_path / "ours.pdf")
    theirs = wm.plots.error_curve({10: 0.5}, "Δ", ax=Figure().add_subplot())
    wm.plots.save(theirs, tmp_path / "theirs.pdf")
    for name in "ours.pdf", "theirs.pdf":
        content = (tmp_path / name).read_bytes()
        assert b"/FontFile2" in content
        assert b"/Type3" not in content
    assert matplotlib.rcParams["pdf.fonttype"] == before
