"""Large and hostile inputs, each under a cap on memory and time."""

import gzip
import io
import resource
import signal
import struct
import subprocess
import time
import zipfile

import numpy as np
import psutil
import pytest
import torch
from PIL import Image
from scipy.special import logsumexp

import hbounds as hb
from hbounds.cli import main
from hbounds.config.file import read_config
from hbounds.pipeline.planning.planner import make_plan
from hbounds.store.ownership import is_recorded, record_run
from hbounds.store.plan import Plan
from tests.sweeps import environment, saved, sweep, write_config


@pytest.fixture(autouse=True)
def capped():
    def late(*_):
        raise TimeoutError

    import hbounds.api.auditing  # noqa: F401  # so that the libraries do not count

    before, handler = resource.getrlimit(resource.RLIMIT_DATA), signal.signal(signal.SIGALRM, late)
    resource.setrlimit(
        resource.RLIMIT_DATA, (psutil.Process().memory_info().data + 2**30, before[1])
    )
    signal.alarm(180)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, handler)
    resource.setrlimit(resource.RLIMIT_DATA, before)


def bomb(start, filler):
    """Gzip members that hold the `start`, and then 4 GB of the `filler`."""
    return gzip.compress(start) + 256 * gzip.compress(filler * (2**24 // len(filler)), 1)


def npy_header(*shape):
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream := io.BytesIO(), header)
    return stream.getvalue()


def zipped(content):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr("x.npy", content)
    return stream.getvalue()


FILES = {
    "one line": (lambda: bomb(b"a,b\n", b"1,"), "line 2: it is past the limit"),
    "an open quote": (lambda: bomb(b'a,b\n1,2\n3,"', b"x" * 4095 + b"\n"), "runs on"),
    "libsvm": (lambda: bomb(b"", b"1 3:1 90000:2.5\n"), "2,778 rows × 90,000 columns"),
    "libsvm with a sign": (lambda: b"1 3:1 4:2\n" * 9999 + b"0 +90000:2\n", "10,000 rows × 90,000"),
    "npy": (lambda: bomb(npy_header(2**20, 512), b"\0"), "1,048,576 rows × 512 columns"),
    "npz": (lambda: zipped(npy_header(2**20, 512)), "1,048,576 rows × 512 columns"),
    "idx": (lambda: bomb(struct.pack(">HBBII", 0, 8, 2, 3, 3), b"\0"), "cannot be read as idx"),
    "arff": (
        lambda: bomb(
            b"@relation r\n"
            + b"".join(b"@attribute a%d real\n" % i for i in range(4096))
            + b"@data\n",
            b"{0 1.5}\n",
        ),
        "past the limit of 100,000 values",
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_past_a_limit_is_refused_before_it_is_read(tmp_path, name):
    content, message = FILES[name]
    (tmp_path / "file").write_bytes(content())
    limits = {"values": 100_000} if name == "arff" else {}
    with pytest.raises(hb.InputError, match=message):
        make_plan(write_config(tmp_path, datasets={"d": {"path": "file"}}, limits=limits))


def test_a_huge_image_size_is_refused_before_any_image_is_scaled(tmp_path):
    for label in "ab":
        (tmp_path / "images" / label).mkdir(parents=True)
        Image.new("RGB", (4, 4)).save(tmp_path / "images" / label / "1.png")
    with pytest.raises(hb.InputError, match="smaller `image_size`"):
        make_plan(write_config(tmp_path, datasets={"d": {"path": "images", "image_size": 30_000}}))


def nested_aliases(levels):
    text = "&a0 [0, 0, 0, 0, 0, 0, 0, 0, 0, 0]"
    for level in range(levels):
        text = f"&a{level + 1} [{text}{f', *a{level}' * 9}]"
    return text


@pytest.mark.parametrize(
    ("seeds", "message"),
    [(nested_aliases(9), "aliases"), ("&a [*a]", "aliases"), ("[" * 1000 + "]" * 1000, "nests")],
    ids=["aliases", "a loop", "deep"],
)
def test_yaml_that_grows_without_bound_is_refused(tmp_path, seeds, message):
    (path := tmp_path / "c.yaml").write_text(f"datasets: {{d: {{source: iris}}}}\nseeds: {seeds}\n")
    with pytest.raises(hb.InputError, match=f"line 2: .*{message}"):
        read_config(path)


def test_ordinary_aliases_and_merges_are_read(tmp_path):
    sets = "hypotheses: {a: &a {kind: relu, hidden: 3}, b: {<<: *a, W: 2}}\nlosses: logistic\n"
    (path := tmp_path / "c.yaml").write_text(f"datasets: {{d: {{source: iris}}}}\n{sets}")
    assert [named.set.hidden for named in read_config(path).hypotheses] == [3, 3]


@pytest.mark.parametrize("loss", ["logistic", "sum/sq_hinge", "sum/hinge"])
def test_ten_thousand_classes_with_hard_labels_are_audited_exactly(loss):
    scores, labels = np.random.default_rng(0).normal(size=(20, 10_000)), np.arange(20) * 7
    own = scores[np.arange(20), labels]
    hinges = np.maximum(0, 1 - own[:, None] + scores)
    by_hand = {"sum/hinge": hinges.sum(1) - 1, "sum/sq_hinge": (hinges**2).sum(1) - 1}
    by_hand["logistic"] = logsumexp(scores, 1) - own
    found = hb.audit(scores, labels, loss)
    for end in ("lo", "hi"):
        assert found[f"surrogate_regret_{end}"] == pytest.approx(by_hand[loss].mean())


def test_a_network_of_many_classes_is_evaluated_or_refused():
    network, x, labels = torch.nn.Linear(4, 10_000), torch.rand(20, 4), torch.arange(20)
    risk = torch.nn.functional.cross_entropy(network(x), labels).item()
    assert hb.evaluate(network, x, labels)["surrogate_risk_hi"] == pytest.approx(risk, 1e-5)
    with pytest.raises(hb.InputError, match="use gamma=0"):
        hb.evaluate(network, x, labels, gamma=0.1)
    with pytest.raises(hb.InputError, match="likeliest labels"):
        hb.audit(np.zeros((2, 10_000)), np.full((2, 10_000), 1e-4), "logistic")


def test_many_rows_of_many_classes_are_taken_in_blocks():
    rng = np.random.default_rng(0)
    scores, p = rng.normal(size=(5000, 1000)), np.zeros((5000, 1000))
    shares = rng.choice([0.5, 0.7, 0.9], 5000)
    p[np.arange(5000), rng.integers(500, size=5000)], p[:, 999] = shares, 1 - shares
    entropy = -(shares * np.log(shares) + (1 - shares) * np.log(1 - shares))
    regret = (logsumexp(scores, 1) - (p * scores).sum(1) - entropy).mean()
    assert hb.audit(scores, p, "logistic")["surrogate_regret_hi"] == pytest.approx(regret)


def test_a_hundred_classes_under_attack_are_fitted(tmp_path):
    data = {"source": "gaussian_mixture", "classes": 100, "dim": 2, "size": 100, "eval_size": 20}
    grid = {"datasets": {"d": data}, "losses": "logistic", "gamma": 0.02}
    evaluation = {"calibrate": False, "fit_steps": 20, "starts": 0, "frontier": []}
    (cell,) = sweep(tmp_path, **grid, evaluation=evaluation)[1].cells.itertuples()
    assert cell.surrogate_gap_lo > 0.1


def test_a_loss_that_hangs_is_stopped_at_the_limit_or_by_a_signal(tmp_path):
    (tmp_path / "slow.py").write_text(
        "import os, pathlib\n\ndef loss(h, y):\n"
        f"    pathlib.Path({str(tmp_path)!r}, f'{{os.getpid()}}.pid').touch()\n"
        "    while True: pass\n"
    )
    words = ["hbounds", "run", write_config(tmp_path, losses="slow.py:loss")]
    with subprocess.Popen(words, env=environment()) as planner:
        while not (found := list(tmp_path.glob("*.pid"))):
            assert planner.poll() is None
            time.sleep(0.1)
        planner.terminate()
    assert not psutil.pid_exists(int(found[0].stem))
    with pytest.raises(hb.InputError, match=r"still running at .*slow.py, line 5 .* 10 seconds"):
        make_plan(write_config(tmp_path, losses="slow.py:loss", limits={"trial_seconds": 10}))


@pytest.mark.parametrize("damage", [b'{"version": 3', b"[]", b"\xff\xfe\x00"])
def test_damaged_bookkeeping_is_named_or_written_anew(tmp_path, capsys, damage):
    record_run(plan := make_plan(config := write_config(tmp_path)))
    (file := saved(plan)).write_bytes(damage)
    assert main(["status", str(config)]) == 0
    with pytest.raises(hb.InputError, match=r"plan\.json is damaged"):
        Plan.load(file)
    (owner,) = plan.store.folder.glob("runs/*.json")
    owner.write_bytes(damage)
    assert main(["status", str(config)]) == 2 and f"{owner} is damaged" in capsys.readouterr().err
    assert not is_recorded(make_plan(config))
