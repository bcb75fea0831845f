"""Saved files: round trips, and what must be refused."""

import io
import json
import pickle
import random
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import wavemdp as wm
from wavemdp.core.support import storage


@pytest.fixture
def saved(tmp_path):
    wm.solve(wm.models.multi_access(transmitters=1)).save(path := tmp_path / "result.wmdp")
    return path


def rewritten(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def unsealed(members):
    """Make the members those of a file with no checksums, as format 1 has none."""
    del members["checksums.json"]
    members["wavemdp.json"] = json.dumps(json.loads(members["wavemdp.json"]) | {"version": 1})


def again(thing, tmp_path):
    thing.save(tmp_path / "thing")
    return wm.load(tmp_path / "thing")


def test_a_model_keeps_its_values_and_can_be_extended(tmp_path):
    part = wm.Model()
    part.chain("link", [[0.5, 0.5], [0, 1]], values=[("a", 1), "b"])
    part.input("price", [1.5, 2])
    part.cost("paid", lambda link, price: price * (link == ("a", 1)))
    m = wm.Model(discount=0.5)
    m.add(again(part, tmp_path))
    m.event("price", 1.5)
    assert wm.solve(again(m, tmp_path)).value(link=("a", 1)) == pytest.approx(2)


def test_results_come_back_whole(tmp_path):
    model = wm.models.multi_access(buffer_levels=3, channel_levels=3)
    exact = wm.solve(model)
    for result in exact, wm.evaluate(model, lambda: (0, 1)), wm.learn(model, method="q", seed=0):
        for back in again(result, tmp_path), pickle.loads(pickle.dumps(result)):
            assert repr(back) == repr(result)
            for name in "values", "q", "policy":
                np.testing.assert_array_equal(getattr(back, name), getattr(result, name))
    assert dict(again(exact, tmp_path).metrics) == dict(exact.metrics)
    assert wm.score(model, again(exact.policy, tmp_path)).policy_error == 0


def test_a_log_comes_back_whole(tmp_path):
    log = wm.simulate(wm.models.arq(), steps=30, seed=0)
    assert again(log, tmp_path).to_frame().equals(log.to_frame())


def test_a_failed_save_leaves_the_old_file_and_no_scraps(saved):
    m, before = wm.Model(), saved.read_bytes()
    m.state("x", [object()])
    with pytest.raises(wm.DataError, match="Cannot save"):
        m.save(saved)
    with pytest.raises(wm.DataError, match="Cannot write"):
        wm.models.arq().save(saved / "inside")
    with pytest.raises(wm.DataError, match="Cannot write"):
        wm.models.arq().save(saved.parent)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_damaged_and_foreign_files(saved):
    whole = saved.read_bytes()
    flipped = whole[:200] + bytes([whole[200] ^ 255]) + whole[201:]
    for content in b"", whole[: len(whole) // 2], flipped, pickle.dumps({"a": 1}), b"a,b\n1,2\n":
        saved.write_bytes(content)
        with pytest.raises(wm.DataError, match="not saved by wavemdp, or is damaged"):
            wm.load(saved)
    with pytest.raises(wm.DataError, match="Cannot read"):
        wm.load(saved.parent / "missing")


def test_a_newer_format_is_refused(saved):
    def bump(members):
        members["wavemdp.json"] = json.dumps(json.loads(members["wavemdp.json"]) | {"version": 99})

    with pytest.raises(wm.DataError, match=r"version 99.*Upgrade"):
        wm.load(rewritten(saved, bump))


def test_a_pickled_array_is_never_loaded(saved):
    np.save(buffer := io.BytesIO(), np.array([{}]), allow_pickle=True)
    rewritten(saved, unsealed)
    with pytest.raises(wm.DataError, match="allow_pickle"):
        wm.load(rewritten(saved, lambda members: members.update({"0.npy": buffer.getvalue()})))


def test_a_table_that_points_outside_itself_is_refused(tmp_path):
    m = wm.models.arq(1)
    m.declared.tables["arrived_0"].conditionals.outcomes[0] = 1000
    with pytest.raises(wm.DataError, match="damaged"):
        again(m, tmp_path)


def test_a_flipped_bit_is_refused_or_harmless(saved):
    whole, values, rng = saved.read_bytes(), np.asarray(wm.load(saved).values), random.Random(0)
    directory = whole.index(b"PK\x01\x02")
    for place in *rng.sample(range(directory), 100), *range(directory, directory + 130):
        flipped = whole[place] ^ (1 << rng.randrange(8))
        saved.write_bytes(whole[:place] + bytes([flipped]) + whole[place + 1 :])
        try:
            back = wm.load(saved)
        except wm.DataError:
            continue
        np.testing.assert_array_equal(back.values, values)


def test_an_edited_member_is_refused(saved):
    whole = saved.read_bytes()
    np.save(buffer := io.BytesIO(), np.arange(3))
    with zipfile.ZipFile(saved) as archive:
        header = archive.read("wavemdp.json")
        edits = [{name: buffer.getvalue()} for name in archive.namelist()]
    edits += [{"wavemdp.json": header.replace(b"0.9", b"0.8")}]
    edits += [{"wavemdp.json": header.replace(b'"version":2', b'"version":1')}]
    for edit in edits:
        saved.write_bytes(whole)
        with pytest.raises(wm.DataError, match="damaged"):
            wm.load(rewritten(saved, lambda members, edit=edit: members.update(edit)))


def test_every_tag_is_listed_with_its_module():
    root, found = Path(wm.__file__).parent, {}
    for path in root.rglob("*.py"):
        for tag in re.findall(r'saved\(\s*"(.+?)"', path.read_text("utf-8")):
            found[tag] = ".".join(path.relative_to(root).with_suffix("").parts)
    assert found == storage.MODULES


def test_reading_needs_no_earlier_import(saved):
    code = "import sys, wavemdp.core.support.storage as s; print(s.read(sys.argv[1]).discount)"
    assert float(subprocess.check_output([sys.executable, "-c", code, saved])) == 0.9


@pytest.mark.parametrize("damage", [lambda a: a[:-1], lambda a: a[None], lambda a: a + 100])
def test_a_model_with_no_checksums_is_still_verified(damage, tmp_path):
    m = wm.models.arq(2, buffer_size=2)
    m.save(path := tmp_path / "model.wmdp")
    whole, refused = rewritten(path, unsealed).read_bytes(), 0
    with zipfile.ZipFile(path) as archive:
        arrays = {n: np.load(archive.open(n)) for n in archive.namelist() if n.endswith(".npy")}
    for name, array in arrays.items():
        np.save(buffer := io.BytesIO(), damage(np.atleast_1d(array)))
        path.write_bytes(whole)
        try:
            wm.load(rewritten(path, lambda members: members.update({name: buffer.getvalue()})))  # noqa: B023
        except wm.DataError:
            refused += 1
    assert refused == len(arrays)
