import os
import resource
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import onnx
import pytest

import workbench as wb
from tests.graphs import gelu
from tests.oracle import assert_stands_in, export
from workbench.graph.io import save

PATH, FEED = export("bert_ts")


def with_external_data(folder, name="model.onnx", **options):
    folder.mkdir(parents=True, exist_ok=True)
    options = {"location": f"{name}.data", "size_threshold": 100} | options
    onnx.save(onnx.load(PATH), folder / name, save_as_external_data=True, **options)
    return folder / name


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def optimized(path):
    session = wb.Session(path, opset=20)
    assert session.run().check.verdict == "pass"
    return session


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data_stays_external(one_file, tmp_path):
    session = optimized(with_external_data(tmp_path / "in", all_tensors_to_one_file=one_file))
    session.save(tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").stat().st_size < (tmp_path / "out.onnx.data").stat().st_size
    assert_stands_in(onnx.load(PATH), onnx.load(tmp_path / "out.onnx"), FEED)
    assert_stands_in(onnx.load(PATH), session.model, FEED)


def test_saving_over_the_input_loses_nothing(tmp_path):
    path = with_external_data(tmp_path)
    session = optimized(path)
    for _ in range(3):
        session.save(path)
        assert len(contents(tmp_path)) == 2
        assert_stands_in(onnx.load(PATH), onnx.load(path), FEED)
    assert session.check().verdict == "pass"
    session.goto(0)
    assert_stands_in(onnx.load(PATH), session.model, FEED)
    assert session.accept().check.verdict == "pass"


def test_saving_over_the_input_works_where_mapped_files_cannot_be_removed(tmp_path, monkeypatch):
    def as_on_windows(action):
        def refusing(*paths, **options):
            if any(os.fspath(path) in Path("/proc/self/maps").read_text().split() for path in paths):
                refused.append(paths)
                raise PermissionError(13, "The file is being used by another process")
            action(*paths, **options)

        return refusing

    path, refused = with_external_data(tmp_path), []
    session = optimized(path)
    for name in ("unlink", "replace"):
        monkeypatch.setattr(os, name, as_on_windows(getattr(os, name)))
    for _ in range(3):
        session.save(path)
        assert_stands_in(onnx.load(PATH), onnx.load(path), FEED)
    monkeypatch.undo()
    # Only the data file that the session was loaded from stays behind.
    assert len(refused) == 1 and len(contents(tmp_path)) == 3
    session.goto(0)
    assert_stands_in(onnx.load(PATH), session.model, FEED)


def test_a_data_file_that_another_model_may_use_is_left_alone(tmp_path):
    path = with_external_data(tmp_path, location="weights.bin")
    (tmp_path / "model.onnx.data").write_text("someone else's")
    before = contents(tmp_path)
    optimized(path).save(path)
    assert all(contents(tmp_path)[name] == before[name] for name in ("weights.bin", "model.onnx.data"))


def test_links_in_a_download_cache_are_followed(tmp_path):
    source = with_external_data(tmp_path / "blobs", location="weights")
    snapshot = tmp_path / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    for name, blob in (("model.onnx", source), ("weights", source.with_name("weights"))):
        (snapshot / name).symlink_to(blob.rename(blob.with_name(f"blob of {name}")))
    assert_stands_in(onnx.load(PATH), optimized(snapshot / "model.onnx").model, FEED)


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_data_outside_the_folder_is_refused(way, tmp_path, monkeypatch):
    path = with_external_data(tmp_path / "in")
    outside = path.with_name("model.onnx.data").rename(tmp_path / "secret")
    path.with_name("link").symlink_to(outside)
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        for entry in tensor.external_data[:1]:
            entry.value = {"parent": "../secret", "absolute": str(outside), "link": "link"}[way]
    path.write_bytes(model.SerializeToString())
    monkeypatch.chdir(path.parent)
    with pytest.raises(wb.ModelError, match="outside the model's folder"):
        wb.Session("model.onnx")


def test_missing_or_short_data_is_named(tmp_path):
    path = with_external_data(tmp_path)
    with pytest.raises(wb.ModelError, match="Pass the model's path"):
        wb.Session(path.read_bytes())
    os.truncate(tmp_path / "model.onnx.data", 1000)
    with pytest.raises(wb.ModelError, match="is too short"):
        wb.Session(path)
    (tmp_path / "model.onnx.data").unlink()
    with pytest.raises(wb.ModelError, match="is missing"):
        wb.Session(path)


_SAVE = """
import os, resource, signal, sys, pathlib, workbench as wb
session = wb.Session(sys.argv[1], ["remove_identity", "gelu_erf"], check="off")
{sabotage}
try:
    session.save(sys.argv[1])
except wb.WorkbenchError as error:
    sys.exit(str(error))
"""


def test_a_full_disk_leaves_the_old_files_whole(tmp_path):
    path = with_external_data(tmp_path)
    before = contents(tmp_path)
    script = _SAVE.format(sabotage=f"resource.setrlimit({resource.RLIMIT_FSIZE}, (20_000, 20_000))")
    result = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert "Nothing was overwritten" in result.stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("moment", [1, 2])
def test_a_kill_leaves_the_old_files_whole(moment, tmp_path):
    path = with_external_data(tmp_path)
    before = contents(tmp_path)
    sabotage = f"calls = iter([lambda: None] * {moment - 1} + [lambda: os.kill(os.getpid(), 9)])\n"
    script = _SAVE.format(sabotage=sabotage + "os.fsync = lambda _: next(calls)()")
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -9
    assert before.items() <= contents(tmp_path).items()
    assert list(tmp_path.glob(".*.part")) == []


def test_a_result_too_large_for_one_file_gets_a_data_file(tmp_path, monkeypatch):
    monkeypatch.setattr(save, "MAX_INLINE_BYTES", 10_000)
    optimized(PATH).save(tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").stat().st_size < (tmp_path / "out.onnx.data").stat().st_size
    assert_stands_in(onnx.load(PATH), onnx.load(tmp_path / "out.onnx"), FEED)


@pytest.mark.parametrize("suffix", [".onnx", ".JSON", ".textproto", ".onnxtxt", ""])
def test_each_form_is_saved_and_opens_again(suffix, tmp_path):
    optimized(PATH).save(tmp_path / f"out{suffix}")
    assert_stands_in(onnx.load(PATH), wb.Session(tmp_path / f"out{suffix}").model, FEED)


def test_saving_through_a_link_replaces_the_link_and_not_what_it_names(tmp_path):
    (tmp_path / "blob").write_bytes(PATH.read_bytes())
    (tmp_path / "model.onnx").symlink_to(tmp_path / "blob")
    optimized(tmp_path / "model.onnx").save(tmp_path / "model.onnx")
    assert (tmp_path / "blob").read_bytes() == PATH.read_bytes() != (tmp_path / "model.onnx").read_bytes()


@pytest.mark.parametrize("copy", ["model.onnx.bak", "original.onnx"])
def test_a_backup_keeps_the_data_file_that_it_names(copy, tmp_path):
    path = with_external_data(tmp_path)
    shutil.copy(path, tmp_path / copy)
    optimized(path).save(path)
    assert_stands_in(onnx.load(PATH), wb.Session(tmp_path / copy).model, FEED)


def test_the_input_keeps_its_weights_whatever_is_written(tmp_path):
    path = with_external_data(tmp_path)
    session = optimized(shutil.copy(path, tmp_path / "input"))
    session.save(path)
    for save_as in (session.save, session.save_trace, session.save_report):
        with pytest.raises(wb.WorkbenchError, match="holds the model's weights"):
            save_as(tmp_path / "model.onnx.data")
    assert_stands_in(onnx.load(PATH), wb.Session(tmp_path / "input").model, FEED)


def test_the_check_outlives_the_data_file_that_the_model_came_with(tmp_path):
    path = with_external_data(tmp_path)
    session = wb.Session(path)
    for _ in range(2):
        session.save(path)
    assert session.run().check.verdict == "pass"


def test_data_files_keep_their_permissions_and_do_not_pile_up(tmp_path):
    session, path = optimized(with_external_data(tmp_path / "in")), tmp_path / "out" / "modèle.json"
    path.parent.mkdir()
    session.save(path)
    path.chmod(0o600)
    session.save(path)
    assert [file.stat().st_mode & 0o777 for file in path.parent.iterdir()] == [0o600, 0o600]


def test_a_replay_saves_the_same_files(tmp_path):
    path = with_external_data(tmp_path, location="weights")
    model = onnx.load(path, load_external_data=False)
    weight = next(tensor.name for tensor in model.graph.initializer if len(tensor.dims) == 2)
    model.graph.node.append(onnx.helper.make_node("Neg", [weight], ["folded"]))
    model.graph.node.append(onnx.helper.make_node("Add", ["folded", "extra"], ["sum"]))
    model.graph.input.append(onnx.helper.make_tensor_value_info("extra", onnx.TensorProto.FLOAT, []))
    model.graph.output.append(onnx.helper.make_tensor_value_info("sum", onnx.TensorProto.FLOAT, [None, None]))
    path.write_bytes(model.SerializeToString())
    session = optimized(path)
    session.save_trace(tmp_path / "trace.json")
    for name, each in (("a", session), ("b", wb.replay(path, tmp_path / "trace.json"))):
        (tmp_path / name).mkdir()
        each.save(tmp_path / name / "out.onnx")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(pipe.read_bytes)
        wb.Session(gelu(), check="off").save(pipe)
    assert onnx.load_from_string(received.result()) == gelu() and pipe.is_fifo()
    with pytest.raises(wb.WorkbenchError, match="a data file has to go beside it"):
        wb.Session(with_external_data(tmp_path), check="off").save(pipe)


@pytest.mark.parametrize("lacking", ["nameless files", "links"])
def test_a_plainer_file_system_saves_all_the_same(lacking, tmp_path, monkeypatch):
    if lacking == "links":
        monkeypatch.setattr(os, "link", Mock(side_effect=PermissionError))
    else:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    path = with_external_data(tmp_path)
    path.chmod(0o600)
    optimized(path).save(path)
    assert [file.stat().st_mode & 0o777 for file in tmp_path.iterdir()] == [0o600, 0o600]
    assert_stands_in(onnx.load(PATH), onnx.load(path), FEED)


@pytest.mark.parametrize(
    ("add", "lost"),
    [
        (lambda graph: setattr(graph.node[0], "doc_string", "why"), "graph.node.doc_string"),
        (lambda graph: graph.initializer.add(name="q", data_type=22, dims=[2], raw_data=b"\x12"), "data"),
    ],
)
def test_text_that_would_lose_something_is_refused(add, lost, tmp_path):
    model = gelu()
    add(model.graph)
    with pytest.raises(wb.WorkbenchError, match=f"would lose .*{lost}"):
        wb.Session(model, check="off").save(tmp_path / "out.onnxtxt")
    assert contents(tmp_path) == {}


def test_a_doc_string_that_is_not_utf8_is_kept_and_such_a_name_is_refused(tmp_path):
    model = gelu()
    model.doc_string = model.graph.doc_string = "caf?"
    data = model.SerializeToString().replace(b"caf?", b"caf\xe9")
    wb.Session(data).save(tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").read_bytes() == data
    with pytest.raises(wb.ModelError, match="is not UTF-8"):
        wb.Session(data.replace(b"three", b"thr\xe9e"))


def test_a_full_temporary_folder_is_named():
    limit = f"import resource; resource.setrlimit({resource.RLIMIT_FSIZE}, (9999, 9999))"
    script = f"{limit}; from workbench.cli import main; raise SystemExit(main())"
    result = subprocess.run([sys.executable, "-c", script, "diff", PATH, PATH], capture_output=True, text=True)
    assert result.returncode == 2 and result.stderr.startswith("workbench: Cannot write to the temporary folder")


def test_a_tilde_may_be_part_of_a_name_and_a_name_may_be_too_long(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wb.Session(gelu(), check="off").save("~model.onnx")
    session = wb.Session("~model.onnx", check="off")
    for attempt in (session.save, wb.Session, lambda name: wb.Session(gelu(), feeds=name)):
        with pytest.raises(wb.WorkbenchError, match="too long"):
            attempt("x" * 300)
