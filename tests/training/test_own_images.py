"""Training on a folder of photographs, or on any data set."""

import shutil
import struct
import tracemalloc
import unicodedata
import zlib

import numpy as np
import pytest
import torch
from PIL import Image

from stnkit.data import ImageFolder
from stnkit.images import ImageError, read_image
from stnkit.training.checkpoints import load_model

ORIENTATION = 0x0112


def turned(image, path, **options):
    exif = Image.Exif()
    exif[ORIENTATION] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, **options)


def turned_with_a_mistyped_tag(image, path):
    """The resolution, which should be a fraction, is text."""
    tags = struct.pack(">HHIH2xHHI4s", ORIENTATION, 3, 1, 6, 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0MM\0*" + struct.pack(">IH", 8, 2) + tags + bytes(4)
    image.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)


def see_through(image, path):
    """Makes the white pixels transparent, over a colour that must not show."""
    pixels = np.array(image.convert("RGBA"))
    pixels[(pixels == 255).all(2)] = (255, 0, 0, 0)
    Image.fromarray(pixels).save(path)


def sixteen_bits(image, path):
    Image.fromarray(np.asarray(image).astype(np.uint16) * 257).save(path)


LOSSLESS = [
    (".PNG", lambda image, path: image.save(path)),
    (".png", lambda image, path: image.convert("P").save(path)),
    (".png", lambda image, path: image.convert("LA").save(path)),
    (".png", see_through),
    (".png", sixteen_bits),
    (".TIF", sixteen_bits),
    (".pgm", sixteen_bits),
    (".png", turned),
    (".png", turned_with_a_mistyped_tag),
    (".tiff", turned),
    (".tif", lambda image, path: image.convert("RGB").convert("CMYK").save(path)),
    (".bmp", lambda image, path: image.convert("RGB").save(path)),
    (".gif", lambda image, path: image.save(path)),
    (".webp", lambda image, path: image.save(path, lossless=True)),
    (".jpg", lambda image, path: image.save(path, "PNG")),
]


def on(root):
    return ["data=image_folder", f"data.root={root}", "data.batch_size=8"]


def files(data, split):
    return set(data.splits[split].paths)


def test_untidy_photographs_train_exactly_like_clean_ones(train, saved, metrics, tmp_path):
    random = np.random.default_rng(0)
    clean, untidy = tmp_path / "clean", tmp_path / "Mes photos (été), 2=2"
    for name in ("crème brûlée", "tarte"):
        tidy_folder, folder = clean / name, untidy / unicodedata.normalize("NFD", name)
        for place in (tidy_folder, folder / ".thumbnails", untidy / "__MACOSX" / name):
            place.mkdir(parents=True)
        for number, (extension, save) in enumerate(LOSSLESS):
            pixels = random.integers(0, 4, random.integers(10, 60, 2), np.uint8) * 85
            Image.fromarray(pixels).convert("RGB").save(tidy_folder / f"n° {number:02}.png")
            save(Image.fromarray(pixels), folder / f"n° {number:02}{extension}")
        for stray in (".DS_Store", "._n° 00.png", "notes.txt", "Thumbs.db", ".thumbnails/a.png"):
            (folder / stray).write_text("not an image")
        (untidy / "__MACOSX" / name / "a.png").write_text("not an image")
    (untidy / "empty").mkdir()
    (untidy / "README.txt").touch()
    (folder / "loop").symlink_to(folder)

    ours, expected = train(*on(untidy)), train(*on(clean))
    assert saved(ours)["stnkit"]["classes"] == ["crème brûlée", "tarte"]
    weights = [saved(run)["state_dict"] for run in (ours, expected)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert metrics(ours)["test/loss"] == metrics(expected)["test/loss"]


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "save",
    [
        lambda image, path: turned(image, path, quality=98),
        lambda image, path: image.convert("CMYK").save(path, quality=98),
        lambda image, path: image.save(path, quality=98, progressive=True),
    ],
)
def test_jpegs_read_like_their_originals(tmp_path, save, channels):
    blocks = np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8)
    image = Image.fromarray(blocks).resize((400, 300), Image.Resampling.BICUBIC)
    image.save(tmp_path / "a.png")
    save(image, tmp_path / "a.jpg")
    ours, expected = (read_image(tmp_path / n, channels, (24, 32)) for n in ("a.jpg", "a.png"))
    torch.testing.assert_close(ours, expected, rtol=0, atol=2 / 255)


def absurd_png(side):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = chunk(b"IHDR", struct.pack(">2I5B", side, side, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(99)))


def test_unusable_images_are_named(make_photos, tmp_path):
    whole = (make_photos(count=1) / "dark/0.png").read_bytes()
    Image.new("F", (4, 4)).save(tmp_path / "float.tif")
    for content, message in [
        (b"", "is damaged"),
        (b"<html>404</html>", "is damaged"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "none of the formats"),
        (whole[: len(whole) // 2], "truncated"),
        (absurd_png(10_000), "too large: the limit is 89,478,485 pixels"),
        (absurd_png(1_000_000), "too large"),
        ((tmp_path / "float.tif").read_bytes(), "no value is known to be white"),
    ]:
        (tmp_path / "bad.png").write_bytes(content)
        with pytest.raises(ImageError, match=rf"bad\.png .*{message}"):
            read_image(tmp_path / "bad.png")


def test_a_broken_image_stops_training_with_one_line(train, make_photos):
    root = make_photos()
    (root / "dark/3.png").write_bytes(b"")
    with pytest.raises(SystemExit, match=r"^stnkit: \S*dark/3\.png is damaged[^\n]*$"):
        train(*on(root), "data.workers=1")


def test_a_folder_is_learnt(train, make_photos, metrics, device):
    folder = train(*on(make_photos()), "trainer.max_steps=30", f"trainer.accelerator={device.type}")
    assert metrics(folder)["test/error_percent"] == 0
    assert metrics(folder)["test/loss"] < 0.3


@pytest.mark.parametrize(
    ("present", "validation", "test"),
    [
        (["train", "val", "test"], "val", "test"),
        (["Train", "Valid"], "Train", "Valid"),
        (["training", "testing", "unlabelled"], "training", "testing"),
        (["train"], "train", "train"),
    ],
)
def test_ready_made_splits(make_photos, present, validation, test):
    for name in present:
        root = make_photos(f"photos/{name}").parent
    splits = ImageFolder(root, (8, 8)).splits
    assert [splits[name].folder.name for name in ("validation", "test")] == [validation, test]
    everything = [part.folder / path for part in splits.values() for path in part.paths]
    assert len(everything) == len(set(everything)) == 20 * len(set(present) - {"unlabelled"})


def test_no_image_changes_its_split_when_the_folder_changes(make_photos):
    root = make_photos(classes=("bus", "car", "train"), count=20)
    before = ImageFolder(root, (8, 8), seed=1)
    assert before.classes == ["bus", "car", "train"]
    assert np.bincount(before.splits["test"].labels).tolist() == [3, 3, 3]
    assert files(before, "test") == files(ImageFolder(root, (8, 8), seed=2), "test")
    make_photos(classes=("bus", "car", "train"), count=40)
    after = ImageFolder(root, (8, 8), **before.pinned)
    assert all(files(before, split) <= files(after, split) for split in before.splits)
    assert sum(map(len, after.splits.values())) == 120


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ({}, "photos is not a folder"),
        ({"photos": ["only"]}, "at least two classes"),
        ({"photos": ["."]}, "one folder of images for each class"),
        ({"photos": ["a", "b"]}, "too few images to hold out validation"),
        ({"photos/train": ["a", "b"], "photos/test": ["a", "c"]}, "test/c is not a class"),
        ({"photos/train": ["a", "b"], "photos/test": ["."]}, "test must hold one folder"),
    ],
)
def test_a_wrong_layout_is_explained(train, make_photos, tmp_path, folders, message):
    for folder, classes in folders.items():
        make_photos(folder, classes, count=2)
    with pytest.raises(SystemExit, match=message):
        train(*on("photos"), folder=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_only_names_are_kept_in_memory(make_photos):
    root = make_photos(count=1)
    for number in range(1, 1000):
        for name in ("dark", "light"):
            (root / name / f"{number}.png").hardlink_to(root / name / "0.png")
    tracemalloc.start()
    data = ImageFolder(root, (64, 64), workers=0, batch_size=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * 400
    shutil.rmtree(root)
    with pytest.raises(ImageError, match="No such file"):
        next(iter(data.train_dataloader()))


def test_a_pretrained_backbone_needs_its_file_only_once(train, make_photos, tmp_path):
    import torchvision

    name, file = "shufflenet_v2_x0_5", tmp_path / "weights é.pth"
    torch.manual_seed(1)  # From the run's own seed, these would be the fresh weights too.
    pretrained = torchvision.models.get_model(name).state_dict()
    torch.save(pretrained, file)
    common = [*on(make_photos()), "model=backbone", f"model.name={name}", "optimizer.lr=0"]
    fresh = train(*common, "model.weights=null", "trainer.max_steps=1")
    tuned = train(*common, f"model.weights={file}", "trainer.max_steps=1")
    file.unlink()
    resume = f"resume={tuned}/checkpoints/last.ckpt"
    resumed = train(*common, f"model.weights={file}", "trainer.max_steps=2", resume)
    for folder, expected in [(fresh, False), (tuned, True), (resumed, True)]:
        first = next(load_model(folder / "checkpoints/last.ckpt").parameters())
        assert torch.equal(first, pretrained["conv1.0.weight"]) == expected


def test_a_torchvision_data_set(train, saved, idx_root):
    mnist = f"_target_:torchvision.datasets.MNIST,root:{idx_root}"
    folder = train(
        "data=dataset",
        "data.size=null",
        f"+data.train={{{mnist}}}",
        f"+data.test={{{mnist},train:false}}",
    )
    record = saved(folder)["stnkit"]
    assert (record["input_shape"], record["classes"][1]) == ([1, 28, 28], "1 - one")


def test_a_users_own_data_set(train, cli, metrics, users_code, tmp_path):
    own = ["data=dataset", "data.train._target_=users_code.Squares", "model=fcn"]
    folder = train(*own, "trainer.max_steps=20")
    assert metrics(folder)["test/error_percent"] == 0
    evaluate = ["evaluate", f"checkpoint={folder}/checkpoints/best.ckpt", "trusted=true"]
    with pytest.raises(SystemExit, match="train had 20 images and now has 30"):
        cli(*evaluate, "data.train.count=30")
    with pytest.raises(
        SystemExit, match=r"of the train data: the label must be from 0 to 1, got 2"
    ):
        train(*own, "+data.train.first_label=1")
    with pytest.raises(SystemExit, match=r"(?s)nowhere.*PYTHONPATH"):
        train("data=dataset", "data.train._target_=nowhere.Squares")
    with pytest.raises(SystemExit, match=r"needs data\.root=VALUE"):
        train("data=image_folder")
