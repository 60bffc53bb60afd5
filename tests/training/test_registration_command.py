"""Registration from end to end, through the command line."""

import numpy as np
import pytest
import torch
from phantoms import nibabel, phantom, save, stored_as
from PIL import Image

from stnkit.functional import grid_sample
from stnkit.registration.generated import Shapes
from stnkit.training.checkpoints import load_model

SMALL = ("experiment=registration", "model.network.channels=[8,16,16]", "model.steps=4")
SHAPES = (*SMALL, "data.size=[24,24]", "data.evaluation_pairs=16", "data.batch_size=4")
SCANS = (*SMALL, "data=scans", "data.workers=0")
WHOLE = ("data.validation_fraction=0", "data.test_fraction=0")
QUIET = "trainer.log_every_n_steps=50"


@pytest.mark.parametrize(
    ("transform", "similarity"),
    [("affine", "mse"), ("dense", "mse"), ("diffeomorphic", "correlation")],
)
def test_it_learns_to_align_pairs_that_it_has_not_seen(
    train, metrics, events, transform, similarity
):
    options = (f"model.transform={transform}", f"task.similarity={similarity}")
    moves = ("data.affine=0.1", "data.bend=0") if transform == "affine" else ()
    folder = train(*SHAPES, *options, *moves, QUIET, "trainer.max_steps=150")
    found = metrics(folder)
    assert found["test/dice"] > found["test/dice_before"] + 0.03
    assert found["test/mse"] < 0.8 * found["test/mse_before"]
    assert found["test/correlation"] > found["test/correlation_before"]
    assert found["test/folded_percent"] < (1 if transform == "dense" else 1e-9)
    assert events(folder).Images("val/pairs")


def test_volumes_train_alike_on_both_backends_and_resume(device, train, saved, curve, tmp_path):
    volumes = (*SMALL, "data.size=[9,12,10]", "data.evaluation_pairs=2", "data.batch_size=2")
    volumes += ("model.transform=[affine,diffeomorphic]", f"trainer.accelerator={device.type}")
    ours, theirs = train(*volumes), train(*volumes, "backend=torch")
    assert curve(ours, "train/loss") == pytest.approx(curve(theirs, "train/loss"), rel=0.01)
    pairs = torch.rand(3, 2, 9, 12, 10)
    assert load_model(ours / "checkpoints/best.ckpt")(pairs).shape == (3, 1, 9, 12, 10)
    longer = train(*volumes, f"resume={ours}/checkpoints/last.ckpt", "trainer.max_steps=6")
    assert saved(longer)["global_step"] == 6


def test_a_pair_of_volumes_recovers_a_shift_in_millimetres(device, train, cli, table, tmp_path):
    root, shift = tmp_path / "one pair", (3, -2, 2)
    for side, given, codes in [
        ("moving", {"shift": shift, "shape": (18, 22, 24), "spacing": (2.5, 2, 2)}, "PIR"),
        ("fixed", {}, "LAS"),
    ]:
        save(stored_as(phantom(**given), codes), root / side / "=café.nii.gz")
        save(phantom(**given, labels=True), root / f"{side}_labels/=café.nii")
    on_device = f"trainer.accelerator={device.type}"
    options = ("model.transform=affine", "task.similarity=mse", "trainer.max_steps=60", QUIET)
    folder = train(*SCANS, f"data.root='{root}'", *WHOLE, *options, on_device)
    files = {"input": "moving", "fixed": "fixed", "labels": "moving_labels"}
    arguments = [f"{key}='{root / name}'" for key, name in files.items()]
    arguments += [f"fixed_labels='{root}/fixed_labels'", "output_dir=out", on_device]
    cli("predict", f"checkpoint={folder}/checkpoints/best.ckpt", *arguments)

    (row,) = table(tmp_path / "out")
    assert row["file"] == "'=café.nii.gz"
    assert float(row["dice"]) > 0.85 and float(row["dice_before"]) < 0.6
    assert float(row["folded_percent"]) == 0
    fixed = nibabel.load(root / "fixed/=café.nii.gz")
    warped, field, labels = (
        nibabel.load(tmp_path / "out" / row[key]) for key in ("warped", "field", "labels")
    )
    assert all(np.array_equal(image.affine, fixed.affine) for image in (warped, field, labels))
    unaligned = stored_as(phantom(shift=shift), "LAS")
    misses = [np.abs(image.get_fdata() - fixed.get_fdata()).mean() for image in (warped, unaligned)]
    assert misses[0] < misses[1] / 5
    assert np.unique(labels.dataobj).tolist() == [0, 2, 41, 1002, 70000]
    inside = field.get_fdata()[labels.get_fdata() > 0, 0]
    np.testing.assert_allclose(inside.mean(0) * [-1, -1, 1], shift, atol=0.15)


@pytest.fixture
def pictures(tmp_path):
    shapes = Shapes((20, 28), affine=0.05, bend=0.05)
    root = tmp_path / "pictures"
    for number in range(8):
        pair = shapes(torch.manual_seed(number))
        for folder, values in [("images", pair.images[0] * 4000), ("labels", pair.labels[0])]:
            (root / folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(values.numpy().astype(np.uint16)).save(root / folder / f"{number}.png")
    return root


@pytest.mark.parametrize("atlas", [False, True])
def test_evaluate_repeats_the_test_whatever_is_added(
    train, cli, metrics, pictures, monkeypatch, atlas
):
    chosen = ["data.atlas=pictures/images/0.png", "data.atlas_labels=pictures/labels/0.png"]
    folder = train(*SCANS, f"data.root={pictures}", *chosen * atlas)
    Image.new("L", (9, 9)).save(pictures / "images/new.png")
    monkeypatch.chdir(folder)
    cli(
        "evaluate",
        f"checkpoint={folder}/checkpoints/best.ckpt",
        "output_dir=again",
        "trainer.accelerator=cpu",
    )
    again = metrics(folder / "again")
    assert "test/dice" in again and again.items() <= metrics(folder).items()


def test_predict_keeps_a_pictures_depth_and_goes_on_past_a_bad_one(
    train, cli, table, pictures, tmp_path
):
    folder = train(*SCANS, f"data.root={pictures}", "optimizer.lr=0.03", "data.size=[12,12]")
    (pictures / "images/broken.png").write_text("hello")
    Image.open(pictures / "images/0.png").resize((40, 30)).save(tmp_path / "fixed.png")
    command = ("predict", f"checkpoint={folder}/checkpoints/last.ckpt", f"input={pictures}/images")
    with pytest.raises(SystemExit, match="needs fixed=FILE"):
        cli(*command, "output_dir=out")
    with pytest.raises(SystemExit, match=r"left out 1 (.|\n)*broken.png"):
        cli(*command, "output_dir=out", "fixed=fixed.png")
    rows = table(tmp_path / "out")
    assert [row["file"] for row in rows] == [f"{number}.png" for number in range(8)]
    moving, warped = (
        torch.from_numpy(np.asarray(Image.open(path), np.float32))[None]
        for path in (pictures / "images/3.png", tmp_path / "out" / rows[3]["warped"])
    )
    field = torch.from_numpy(np.load(tmp_path / "out" / rows[3]["field"]))
    assert field.shape == (30, 40, 2) and warped.max() > 3000
    expected = grid_sample(
        moving, field, padding_mode="cutoff", fill=moving.min(), coordinates="displacement"
    )
    torch.testing.assert_close(warped, expected, rtol=0, atol=0.55)


def test_wrong_set_ups_are_named(train, pictures, tmp_path):
    save(phantom(), tmp_path / "few/a.nii")
    save(phantom(), tmp_path / "odd/moving/a.nii")
    save(phantom(), tmp_path / "odd/fixed/b.nii")
    save(phantom(), tmp_path / "mixed/imagesTr/a.nii")
    save(phantom(labels=True), tmp_path / "mixed/labelsTr/a.nii")
    for arguments, message in [
        ((*SCANS, "data.root=mixed"), "labelsTr/a looks like labels"),
        ((*SCANS, "data.root=nowhere"), "nowhere is not a folder"),
        ((*SCANS, "data.root=few"), "too few scans"),
        ((*SCANS, "data.root=odd"), r"a\.nii has no partner"),
        ((*SCANS, f"data.root={pictures}", "data.atlas=few/a.nii"), "must be two pictures"),
        ((*SCANS, f"data.root={pictures}", "data.size=[8,8,8]"), "is 2D, and the model is 3D"),
        ((*SHAPES, "model.transform=rigid"), "transform must be one of affine, dense"),
        ((*SHAPES, "task.window=4"), "window must be odd"),
    ]:
        with pytest.raises(SystemExit, match=message):
            train(*arguments)
