"""Which numbers of a log are metrics, and which fields of a result are clocks."""

import gzip
import json
import math
import pickle
import struct
import zipfile
from pathlib import Path

import pytest

from runpack.bundle.archive import Member
from runpack.runs.results.clocks import Occasion, is_clock
from runpack.runs.results.log_text import other_lines
from runpack.runs.results.metrics import OTHER_NAMES, Log, LogReader, from_file, from_logs
from runpack.runs.results.values import logged_digest, value_digest
from tests.unit.reproduction.test_verdict import recipe

NOW = 1_798_563_601  # 2026-12-29 17:00:01 UTC
OCCASION = Occasion("0123abcd", NOW - 3600, NOW + 3600, ("node1",))


def read(text, rules=None):
    reader = LogReader(rules, OCCASION)
    return [(found.name, found.value) for found in reader.of_one([text.encode()], Path())], reader.text.summary


@pytest.mark.parametrize(
    ("line", "numbers"),
    [
        ("loss=0.3", {"loss": 0.3}),
        ("final accuracy 0.85", {"final accuracy": 0.85}),
        ("The accuracy is 0.85.", {"accuracy": 0.85}),
        ("{'loss': 0.3, 'grad_norm': '1.2', 'eval_runtime': 0.1, 'epoch': 1}", {"loss": 0.3, "grad_norm": 1.2}),
        ("tensor(0.3)", {"tensor": 0.3}),
        ("loss tensor(-0.3, device='cuda:0', grad_fn=<AddBackward0>)", {"loss": -0.3}),
        ("acc: np.float64(0.5) lr=1e-4 mem=12.3GB", {"acc": 0.5, "lr": 1e-4}),
        ("Test set: Average loss: 0.04, Accuracy: 9871/10000", {"Average loss": 0.04, "Accuracy": 9871}),
        ("iter 10: loss 3.1, time 123.45ms, mfu 12.30%", {"loss": 3.1}),
        ("2026-12-29 17:00:01,123 - INFO - epoch 3 val loss 0.4 (took 3.2s)", {"val loss": 0.4}),
        ("I1229 17:00:01.123456 140234 train.py:10] top1:71.2,f1:0.7", {"top1": 71.2, "f1": 0.7}),
        ("step 5 lr: 0.01  time: 0.5 (0.6)  data: 0.01 (0.02)  max mem: 1234", {"lr": 0.01}),
        ("elapsed time per iteration (ms): 123.4 | lm loss: 1.2E+01 |", {"lm loss": 12}),
        ("│   test_acc   │   0.85   │", {"test_acc": 0.85}),
        ("\x1b[1mmae_trip_duration\x1b[0m=3.2, mae 3.4 s", {"mae_trip_duration": 3.2, "mae": 3.4}),
        (" 10%|█   | 1/10 [00:00<00:01,  5.00it/s]{'loss': 0.5}", {"loss": 0.5}),
        ("━━ 8/8 0:00:00 • 0:00:00 99.9it/s v_num: 7.000 loss:  \n" + " " * 60 + "0.5", {"loss": 0.5}),
        ("bits/token: 0.3, next token: 31, hub token: 12345678", {"bits/token": 0.3, "next token": 31}),
        (
            "mean 0.5 min 0.1 max 0.9 dice 0.7 ms-ssim 0.3",
            {"mean": 0.5, "min": 0.1, "max": 0.9, "dice": 0.7, "ms-ssim": 0.3},
        ),
        ("{'eta': 0.3, 'wall': 0.5}", {"eta": 0.3, "wall": 0.5}),
        ("loss = 0.5 (0.01s), accuracy in 3.2 seconds, score_time: 0.1, 5 min 3 s", {"loss": 0.5}),
        ("score 1,234 损失: 0.3", {"score": 1234, "损失": 0.3}),
        (f"host=node1 pid=123 port 29500 run 0123abcd at {NOW}.5 db_password=12345678", {}),
        ("throughput: 1200 samples/s, finished in 0.53, saved to /tmp/tmp12/3.pt", {}),
    ],
)
def test_a_number_with_a_name_is_a_metric_unless_it_tells_of_the_execution(line, numbers):
    assert dict(read(line + "\n")[0]) == numbers


def test_a_progress_bar_counts_by_its_last_state_however_often_it_was_drawn():
    def bar(*losses):
        return "".join(
            f"\rEpoch 0: {n}%|█| {n}/9 [00:0{n}<00:01, 9it/s, v_num=7, loss={x}]" for n, x in enumerate(losses)
        )

    assert read(bar(0.9, 0.5) + "\n")[0] == read(bar(0.9, 0.7, 0.5) + "\n")[0] == [("loss (progress bar)", 0.5)]
    assert read(bar(0.9, 0.5) + "\r    \r")[0] == read(bar(0.9, 0.7) + "\x1b[A\n")[0] == []  # it was erased


def test_each_finished_bar_counts():
    bars = (f"\r 10%|█| 1/9 [00:00<00:01, acc=0.1]\r100%|█| 9/9 [00:01<00:00, acc={acc}]\n" for acc in (0.25, 0.5))

    assert read("".join(bars))[0] == [("acc (progress bar)", 0.25), ("acc (progress bar)", 0.5)]


# The forms of the lines that torchrun prints by chance at the end of a sound run.
_AGENT = "E0101 00:34:44.615000 15946 torch/distributed/elastic/agent/server/api.py:1008]"
EXIT_BARRIER = f"""
[W101 00:34:44.144592822 TCPStore.cpp:138] [c10d] recvValueWithTimeout failed on SocketImpl(fd=3): Connection reset
Exception raised from recvBytes at /src/torch/csrc/distributed/c10d/Utils.hpp:784 (most recent call first):
frame #3: <unknown function> + 0x67488f3 (0x7f818c3488f3 in /venv/torch/lib/libtorch_cpu.so)
frame #9: PyObject_Vectorcall + 0x2c (0x53acbc in .venv/bin/python)
frame #10: /venv/bin/python() [0x53ad87]
<omitting python frames>

{_AGENT} Error waiting on exit barrier. Elapsed: 0.04587697982788086 seconds
{_AGENT} Traceback (most recent call last):
{_AGENT}     store.wait([last_member_key])
{_AGENT} torch.distributed.DistNetworkError: Failed to recv, got 0 bytes.
"""


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("answer: cat", "answer: dog", False),
        ("0.25", "0.26", False),
        ("P/R/F1: 0.5/0.6/0.7", "P/R/F1: 0.5/0.6/0.8", False),
        ("acc 0.5+/-0.1", "acc 0.5+/-0.2", False),
        ("Generated ids: 1 363 274", "Generated ids: 1 363 275", False),
        ("Prediction: img_6928.png", "Prediction: img_17.png", False),
        ("ranking ['a', 'b']", "ranking ['b', 'a']", False),
        ("cat\ndog\ncat", "dog\ncat\ncat", False),
        ("cat", "cat\nEarly stopping at epoch 7", False),
        ("Downloading 3 files\ncat", "cat", True),
        pytest.param("cat" + EXIT_BARRIER, "cat", True, id="torchrun's exit barrier"),
        pytest.param("cat" + EXIT_BARRIER.replace("server", "*"), "cat", True, id="on a node named server"),
        ("frame #3: cat [0x1f]", "frame #3: dog [0x1f]", False),
        ("frame #3: cat (0.9) [0x1f]", "frame #3: dog (0.9) [0x1f]", False),
        ("<Net object at 0x7f3dac4c5b50>", "<Net object at 0x1a2b3c0>", True),
        ("buffer 0x7f3dac4c5b50", "buffer 0x55d0c0a1b2f0", True),
        ("weights crc 0x1c291ca3", "weights crc 0x8b2e01f4", False),
        ("using relu", "using gelu", False),
        ("Tue Dec 29 17:00:01 UTC 2026", "Tue Jan  5 09:00:01 UTC 2027", True),
        ("12/29/2026 11:00:01 AM - INFO - hello", "01/02/2027 01:00:01 PM - INFO - hello", True),
        ("to runs/2026-12-29_17-00-01 and logs/version_3", "to runs/2027-01-02_09-00-00 and logs/version_12", True),
        ("done in 900 ms on node1, in /tmp/ab", "done in 1.1 s on node1, in /tmp/cd", True),
        ("{'a', 'b'} at Tue Dec 29 17:00:01 2026", "{'b', 'a'} at Fri Jan  1 09:00:00 2027", True),
    ],
)
def test_the_text_of_a_log_counts_without_its_circumstances(first, second, is_same):
    assert (not other_lines(read(first)[1], read(second)[1])) == is_same


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("conv 3x3", "conv 5x5"),
        ("image size 224x224", "image size 224x336"),
        ("crop 640x480", "crop 640x360"),
        ("shapes (2x3 and 1x131072)", "shapes (2x3 and 1x262144)"),
        ("best kernel_size=3", "best kernel_size=5"),
    ],
)
def test_a_size_is_compared_whole(first, second):
    assert read(first) != read(second)


def test_a_pattern_finds_its_number_inside_a_tensor():
    assert read("loss=tensor(0.25, grad_fn=<X>)\n", recipe())[0] == [("loss", 0.25)]


def test_steps_are_kept_and_any_number_of_names_is_compared(tmp_path):
    lines = ["step=10 loss=0.5\n", "loss=0.25\n", *(f"image_{number} 0.5\n" for number in range(1500))]
    (log := tmp_path / "log").write_text("".join(lines))

    curves = from_logs([Log("main", Member(log, 0, log.stat().st_size))], recipe(metrics={}), OCCASION).printed

    assert str(list(curves["loss"].points())) == str([(0.5, 10.0), (0.25, math.nan)])
    assert (len(curves), len(curves[OTHER_NAMES])) == (1001, 501)


def test_only_what_measures_the_execution_is_a_clock():
    clocks = "train_runtime eval_samples_per_second time epoch_time stepTimeMs max_memory_allocated tokens/s timestamp"
    clocks += " train_mem_cpu_rss_delta eval_model_preparation_time time/collect total_seconds duration"
    results = "mae_trip_duration survival_time memory_accuracy speed_error total_flos latency_mae runtime_r2 loss"

    assert [name for name in (clocks + " " + results).split() if is_clock(name)] == clocks.split()
    assert is_clock("timings", "foo") and not is_clock("duration", "mae") and is_clock("loss", "runtime")


def zipped(path, members, date=(1980, 1, 1, 0, 0, 0)):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name, date), content)


def events(value, wall_time):
    scalar = b"\x0a\x04loss\x15" + struct.pack("<f", value)
    event = (
        b"\x09" + struct.pack("<d", wall_time) + b"\x10\x05\x2a" + bytes([len(scalar) + 2, 0x0A, len(scalar)]) + scalar
    )
    return struct.pack("<Q4x", len(event)) + event + bytes(4)


# Each writes a result `x` and a clock `t`.
WRITERS = {
    "a.json": lambda path, x, t: path.write_text(json.dumps({"best": {"text": f"is {x}"}, "train_runtime": t})),
    "b.json": lambda path, x, t: path.write_text(
        json.dumps(dict(sorted({"x": x, "z": NOW + t}.items())[:: (-1) ** t]))
    ),
    "c.json": lambda path, x, t: path.write_text(json.dumps({"due": f"203{x}-01-01", "dir": f"runs/Dec29_17-00-0{t}"})),
    "a.jsonl": lambda path, x, t: path.write_text(
        f'{{"loss": NaN}}\n{{"memory": "{"ab"[x]}", "step_time": "{t} s"}}\n'
    ),
    "a.csv": lambda path, x, t: path.write_text(
        f"\ufeffid;epoch_time;loss\r\n1234567890123456789{x};{t};0.5{'0' * t}\r\n"
    ),
    "b.csv": lambda path, x, t: path.write_text(f"name,value\ntrain_runtime,{t}\nmae_trip_duration,{x}\n"),
    "c.csv": lambda path, x, t: path.write_text(f"step,name,value\n1,epoch_time,{t}\n1,loss,{x}\n"),
    "d.csv": lambda path, x, t: path.write_text(f"id,duration\n1,{x}\n"),
    "d.json": lambda path, x, t: path.write_text(
        json.dumps([{"start_time": x, "pid": t}, {"name": "fit_time", "value": t}])
    ),
    "a.txt": lambda path, x, t: path.write_text(f"lasts {x} hours\ntime: {t}.5s\n"),
    "a.pkl": lambda path, x, t: path.write_bytes(pickle.dumps({"train_time": t + 0.5}) + bytes([x])),
    "count.log": lambda path, x, t: path.write_text(f"[17:00:0{t}] accuracy: {x}/100\nDownloaded {t} files\n"),
    "a.gz": lambda path, x, t: path.write_bytes(gzip.compress(bytes([x]), mtime=t)),
    "a.zip": lambda path, x, t: zipped(path, {"a": bytes([x])}, (2026, 1, t, 0, 0, 0)),
    "a.ckpt": lambda path, x, t: zipped(
        path, {"a/data.pkl": pickle.dumps(f"/logs/version_{t}"), "a/data/0": bytes([x])}
    ),
    "train.log": lambda path, x, t: path.write_text(f"[17:00:0{t}] pid {t}: loss={x}.5 in {t}.5 s\n"),
    "events.out.tfevents.1": lambda path, x, t: path.write_bytes(events(x, t)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_result_is_compared_by_what_it_says_and_not_by_its_clocks(name, tmp_path):
    def digest(result, clock):
        WRITERS[name](tmp_path / name, result, clock)
        return (logged_digest if "log" in name or "events" in name else value_digest)(tmp_path / name, OCCASION)

    assert digest(0, 1) == digest(0, 2) != digest(1, 1)


def test_a_large_metrics_file_keeps_its_metrics(tmp_path):
    file = tmp_path / "metrics.json"
    file.write_text(json.dumps({"accuracy": 0.25, "texts": ["a" * 1000] * 19_000}))
    assert {name: list(curve) for name, curve in from_file(file).items()} == {"accuracy": [0.25]}
