"""Test inputs and output in a real S3 server on loopback."""

import json
import os
import shutil

import fsspec
import pytest

import vqa_prep
from tests.support import (
    LIGHT,
    content,
    draw,
    listening_on,
    make_data,
    number_of,
    start,
    wait_until,
)

KEY, SECRET = "dummy-key", "dummy-secret"


@pytest.fixture(scope="module")
def s3(tmp_path_factory, serve, free_port):
    home, port = tmp_path_factory.mktemp("s3"), free_port()
    user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    (home / "s3.json").write_text(json.dumps({"identities": [user | {"actions": ["Admin"]}]}))
    ports = {f"{part}.port": free_port() for part in ("master", "volume", "filer")}
    ports |= {f"{part}.port.grpc": free_port() for part in ("master", "volume", "filer", "s3")}
    server = serve(
        "weed",
        *("weed", "server", f"-dir={home}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=30"),
        *("-s3", f"-s3.port={port}", f"-s3.config={home}/s3.json", "-s3.port.iceberg=0"),
        *(f"-{name}={number}" for name, number in ports.items()),
    )
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        settings = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        for name, value in settings.items():
            patch.setenv(name, value)
        fs = fsspec.filesystem("s3", use_listings_cache=False)

        def is_up():
            try:
                fs.makedirs("bucket", exist_ok=True)
                fs.pipe_file("bucket/probe", b"up")
            except Exception:
                return False
            return True

        wait_until(is_up, server)
        assert listening_on(server) == {"127.0.0.1"}
        yield fs


def fetched(s3, name, target):
    s3.get(f"bucket/{name}/", f"{target}/", recursive=True)
    return content(target)


def test_from_s3_to_s3(s3, cli, tmp_path):
    data, out = tmp_path / "data", "s3://bucket/out"
    cli(*make_data(data), "-o", tmp_path / "clean")
    s3.put(f"{data}/", "bucket/data/", recursive=True, batch_size=1)
    job = ["prepare", "s3://bucket/data/qa.csv", "--images", "s3://bucket/data/photos", *LIGHT]
    job += ["-o", out, "--shard-size=4"]
    cli(*job)
    assert fetched(s3, "out", tmp_path / "copy") == content(tmp_path / "clean")
    assert "nothing to do" in cli(*job)
    assert "is finished" in cli("status", out)

    draw(data / "photos/1.png", 200)
    s3.put_file(str(data / "photos/1.png"), "bucket/data/photos/1.png")
    assert "regions 1 image" in cli(*job)
    examples = vqa_prep.load(out, "train")
    assert [number_of(item["features"]) for item in examples][::2] == [0, 200, 2, 3, 4, 5]

    s3.pipe_file("bucket/out/vocab/words.txt", b"torn")
    assert "vocab/words.txt: " in cli("verify", out, status=1)
    cli(*job)
    cli("verify", out)


def test_shares_at_once_with_a_config_and_a_zip(s3, cli, tmp_path):
    data = tmp_path / "data"
    cli(*make_data(data, 9), "-o", tmp_path / "clean")
    shutil.make_archive(data / "photos", "zip", data / "photos")
    (data / "job.toml").write_text('[splits.train]\nquestions = "qa.csv"\nimages = "photos.zip"\n')
    s3.put(f"{data}/", "bucket/zipped/", recursive=True, batch_size=1)
    job = ["prepare", "s3://bucket/zipped/job.toml", *LIGHT, "-o", "s3://bucket/shared"]
    shares = [start(*job, "--shard-size=3", f"--task={task}/2") for task in range(2)]
    said = [share.communicate(timeout=300) for share in shares]
    assert [share.returncode for share in shares] == [0, 0], said
    cli(*job, "--finish")
    assert fetched(s3, "shared", tmp_path / "copy") == content(tmp_path / "clean")


@pytest.mark.parametrize("images", ["photos", "photos.zip"])
def test_pictures_reach_forked_workers_and_an_export(s3, tmp_path, images):
    from torch.utils.data import DataLoader

    data, place = tmp_path / "data", f"s3://bucket/with-{images}"
    make_data(data, 3)
    shutil.make_archive(data / "photos", "zip", data / "photos")
    s3.put(f"{data}/", f"{place}/", recursive=True, batch_size=1)
    out = f"{place}/out"
    vqa_prep.prepare(data / "qa.csv", out, images=f"{place}/{images}", stages="images,answers")
    train = vqa_prep.load(out, "train", images=True)
    assert train[0]["image"].size == (8, 6)  # connects before the fork
    loader = DataLoader(train, 2, collate_fn=vqa_prep.Collate(), num_workers=2, timeout=120)
    assert [batch["image"][0].getpixel((0, 0))[0] for batch in loader] == [0, 1, 2]
    assert vqa_prep.export("llava", out, tmp_path / "sft").images == 3


def test_wrong_keys_give_one_message(s3, tmp_path):
    process = start("status", "s3://bucket/out", env={"AWS_SECRET_ACCESS_KEY": "wrong"})
    _, err = process.communicate(timeout=120)
    assert process.returncode == 1
    assert "bucket/out" in err
    assert len(err.splitlines()) == 1
    assert "not a prepared folder" not in err
