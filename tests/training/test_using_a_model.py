"""`stnkit evaluate`, `predict` and `export`, from a checkpoint alone."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from stnkit.functional import warp
from stnkit.images import read_image
from stnkit.inference.tables import open_table
from stnkit.training.checkpoints import load_model

THETA = [f"theta_{row}{column}" for row in range(2) for column in range(3)]
CPU = "trainer.accelerator=cpu"


@pytest.fixture
def trained(train, make_photos, metrics, tmp_path):
    """Train on `photos`, and return a copy of the checkpoint alone with the run's metrics."""

    def run(*arguments, classes=("dark", "light")):
        make_photos(classes=classes)
        folder = train("data=image_folder", "data.root=photos", "data.batch_size=8", *arguments)
        results = metrics(folder)
        path = (folder / "checkpoints/best.ckpt").rename(tmp_path / "modèle=1.ckpt")
        shutil.rmtree(folder)
        return path, {name: value for name, value in results.items() if name.startswith("test/")}

    return run


def test_evaluate_repeats_the_runs_test(trained, cli, metrics, tmp_path, monkeypatch, device):
    accelerator = f"trainer.accelerator={device.type}"
    path, expected = trained(accelerator)
    evaluate = ["evaluate", f"checkpoint={path}", accelerator]
    monkeypatch.chdir(tmp_path / "photos")
    cli(*evaluate, f"output_dir={tmp_path}/first")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").rename(tmp_path / "moved")
    with pytest.raises(SystemExit, match="photos is not a folder"):
        cli(*evaluate)
    cli(*evaluate, "data.root=moved", "output_dir=second")
    assert metrics(tmp_path / "first") == metrics(tmp_path / "second") == expected
    with pytest.raises(SystemExit, match="already holds results"):
        cli(*evaluate, "data.root=moved", "output_dir=second")


def test_predictions_are_the_models(trained, cli, table, metrics, make_photos, tmp_path, device):
    path, _ = trained("trainer.max_steps=12", "task.localizer_lr_scale=3")
    new = make_photos("new", classes=("light",), count=5)
    common = [f"checkpoint={path}", "input=new", f"trainer.accelerator={device.type}"]
    cli("predict", *common, "output_dir=out", "batch_size=2", "workers=1")
    rows = table(tmp_path / "out")
    assert list(rows[0]) == ["file", "class", "confidence", *THETA, "warped"]
    assert [row["file"] for row in rows] == [f"light/{number}.png" for number in range(5)]

    model, tolerance = load_model(path), 1e-5 if device.type == "cpu" else 5e-3  # TF32
    assert not model.training
    for row in rows:
        image = read_image(new / row["file"], 3, (24, 24))[None]
        confidence, label = model(image).softmax(1)[0].max(0)
        assert row["class"] == ("dark", "light")[label]
        assert float(row["confidence"]) == pytest.approx(confidence.item(), abs=tolerance)
        theta = torch.tensor([float(row[name]) for name in THETA]).view(1, 2, 3)
        expected = model.transformer.localize(image).matrix
        torch.testing.assert_close(theta, expected, rtol=0, atol=tolerance)
        assert (theta - torch.eye(2, 3)).abs().max() > 0.01
        crop = read_image(tmp_path / "out" / row["warped"])
        torch.testing.assert_close(crop, warp(image, theta, (20, 20))[0], rtol=0, atol=0.51 / 255)

    cli("evaluate", *common, "output_dir=scores")
    wrong = sum(row["class"] != "light" for row in rows)
    assert metrics(tmp_path / "scores")["test/error_percent"] == pytest.approx(20 * wrong)
    cli("predict", *common, "output_dir=mixed", "trainer.precision=bf16-mixed", "warped=false")
    assert [path.name for path in (tmp_path / "mixed").iterdir()] == ["predictions.csv"]
    mixed, full = ([float(r["confidence"]) for r in t] for t in (table(tmp_path / "mixed"), rows))
    assert mixed != full
    assert mixed == pytest.approx(full, abs=0.03)


def test_a_gpu_checkpoint_opens_without_one(trained, metrics, tmp_path, cuda):
    path, expected = trained("trainer.accelerator=cuda", "trainer.max_steps=8")
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": os.pathsep.join(sys.path)}
    for arguments in (
        ["evaluate", f"checkpoint={path}", "output_dir=scores"],
        ["predict", f"checkpoint={path}", "input=photos", "output_dir=out"],
        ["train", f"resume={path}", CPU, "trainer.max_steps=10"],
    ):
        subprocess.run([sys.executable, "-m", "stnkit", *arguments], env=environment, check=True)
    assert metrics(tmp_path / "scores")["test/loss"] == pytest.approx(expected["test/loss"], 5e-3)
    assert len(list((tmp_path / "out/warped").rglob("*.png"))) == 20


def test_predict_loses_nothing(trained, cli, table, tmp_path):
    path, _ = trained(classes=("=1+1", "${oops} é"))
    odd = tmp_path / "odd"
    odd.mkdir()
    names = ["-2+3.png", "a.jpg", "a.png", 'b,"c";\n=d.png', os.fsdecode(b"caf\xe9.png")]
    for number, name in enumerate(names):
        Image.new("L", (9, 9), 40 * number).save(odd / name)
    (odd / "broken.JPG").write_bytes(b"\xff\xd8\xff")
    (odd / "phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    predict = ["predict", f"checkpoint={path}", CPU, "input=odd", "output_dir=2024"]
    with pytest.raises(SystemExit, match=r"(?s)left out 2 .*broken\.JPG.*phone\.HEIC"):
        cli(*predict)
    rows = table(tmp_path / "2024")
    assert [row["file"] for row in rows] == ["'-2+3.png", *names[1:4], "caf\\udce9.png"]
    assert {row["class"] for row in rows} <= {"'=1+1", "${oops} é"}
    assert len(list((tmp_path / "2024/warped").iterdir())) == 5

    with pytest.raises(SystemExit, match=r"predictions\.csv already exists"):
        cli(*predict)
    assert table(tmp_path / "2024") == rows
    cli(*predict, "input=odd/a.jpg", "output_dir=one")
    assert [row["file"] for row in table(tmp_path / "one")] == ["a.jpg"]
    with pytest.raises(SystemExit, match=r"broken\.JPG"):
        cli(*predict, "input=odd/broken.JPG", "output_dir=none")
    assert not (tmp_path / "none").exists()


def test_text_stays_text_in_a_spreadsheet(table, tmp_path):
    changed = ["=A1", "+1", "-x", "@x", " =1", "\tx", "'a", "007", "1e5", "3-4", "1.10", "TRUE"]
    changed += ["MARCH1", "1-Sep", "12:30", "1234567890123456"]
    kept = ["cat", "7", "0", "120", "007.jpg", "a=b", "may", "é", "1 - one"]
    with open_table(tmp_path / "predictions.csv", ["text", "number"]) as write:
        for text in changed + kept:
            write([text, -0.5])
    assert [row["text"] for row in table(tmp_path)] == [f"'{text}" for text in changed] + kept
    assert (tmp_path / "predictions.csv").read_bytes().startswith(b'\xef\xbb\xbf"text"')
    assert (tmp_path / "predictions.csv").read_bytes().endswith(b'",-0.5\r\n')


@pytest.mark.parametrize(
    ("settings", "columns"),
    [
        (["model=fcn"], ["class", "confidence"]),
        (["model/transform=thin_plate"], ["class", "confidence", "grid", "warped"]),
        (
            ["model/arrangement=parallel"],
            [
                "transformer.head1.theta_00",
                "transformer.head2.theta_12",
                "transformer.head2.warped",
            ],
        ),
        (["data/distortion=sequence", "model=recurrent"], ["class_0", "class_1", "confidence_2"]),
    ],
)
def test_every_kind_of_model_predicts(train, cli, table, make_photos, tmp_path, settings, columns):
    path = train(*settings, "trainer.max_steps=1") / "checkpoints/best.ckpt"
    cli("predict", f"checkpoint={path}", f"input={make_photos(count=1)}", "output_dir=out", CPU)
    first, _ = table(tmp_path / "out")
    assert set(columns) <= set(first)
    if "grid" in first:
        assert np.load(tmp_path / "out" / first["grid"]).shape == (20, 20, 2)
    crops = [value for name, value in first.items() if name.endswith("warped")]
    assert len(list((tmp_path / "out").rglob("*.png"))) == 2 * len(crops)


def test_the_manuals_example(trained, tmp_path):
    trained("trainer.max_steps=30")[0].rename(tmp_path / "best.ckpt")
    Image.new("RGB", (90, 60), (210, 210, 210)).save(tmp_path / "photo.jpg")
    page, names = (Path(__file__).parents[2] / "docs/using-a-model.md").read_text(), {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert (names["name"], names["theta"].shape) == ("light", (1, 2, 3))


def test_an_exported_model_gives_the_same_logits(trained, cli, tmp_path):
    pytest.importorskip("onnxscript")
    onnxruntime = pytest.importorskip("onnxruntime")
    path, _ = trained("task.localizer_lr_scale=3")
    cli("export", f"checkpoint={path}", "output=model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["dark", "light"]
    for batch in (1, 5):
        images = torch.rand(batch, 3, 24, 24)
        (logits,) = session.run(["logits"], {"images": images.numpy()})
        torch.testing.assert_close(torch.from_numpy(logits), load_model(path)(images))
    assert b"stnkit/models" not in (tmp_path / "model.onnx").read_bytes()
    with pytest.raises(SystemExit, match="already exists"):
        cli("export", f"checkpoint={path}", "output=model.onnx")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["evaluate"], "evaluate needs checkpoint=PATH"),
        (["evaluate", "best.ckpt"], "expected KEY=VALUE, got 'best.ckpt'"),
        (["evaluate", "checkpont=a"], "unknown key 'checkpont'; did you mean 'checkpoint'"),
        (["predict", "trainer.acelerator=cpu"], "did you mean 'trainer.accelerator'"),
        (["evaluate", "checkpoint=."], "must be a file such as"),
        (["evaluate", "checkpoint=a", "trainer.max_steps=1"], "unknown key 'trainer.max_steps'"),
        (["predict", "checkpoint=a", "input=."], "predict needs output_dir=PATH"),
        (["predict", "checkpoint=a", "input=b", "output_dir=c"], "input b does not exist"),
        (["predict", "checkpoint=a", "input=.", "output_dir=c", "batch_size=0"], "batch_size must"),
    ],
)
def test_a_wrong_argument_gets_a_short_message(cli, tmp_path, arguments, message):
    with pytest.raises(SystemExit, match=message):
        cli(*arguments)
    assert not list(tmp_path.iterdir())
