"""Other tools' markers and formats."""

import bz2
import gzip
import json
import lzma

import pyarrow as pa
import pytest

import pyprof
from tests.support.environment import record
from tests.support.exports import Export, oddities, values

CONVOLUTION = (
    "{'mod': 'torch.nn.functional', 'op': 'conv2d', 'callid': 4, 'args': ["
    "{'name': '', 'type': 'tensor', 'shape': (1, 2, 9, 9), 'dtype': 'float16'}, "
    "{'name': '', 'type': 'tensor', 'shape': (4, 2, 3, 3), 'dtype': 'float16'}, "
    "{'name': 'stride', 'type': 'tuple', 'value': (2, 2)}]}"
)


def test_pyprofs_and_dlprofs_markers(export):
    stack = ["/home/u/train.py:7", "/x/site-packages/torch/nn/modules/conv.py:440"]
    export.range(0, 90, repr({"traceMarker": stack, "funcStack": "Net::forward/conv2d"}))
    export.range(5, 80, CONVOLUTION)
    export.launch(10)
    (kernel,) = export.load().kernels.itertuples()
    assert (kernel.op, kernel.file, kernel.line) == ("conv2d", "/home/u/train.py", 7)
    assert json.loads(kernel.input_dtypes) == ["float16", "float16"]
    assert kernel.flops == 2 * (4 * 4 * 4) * (2 * 3 * 3)


def test_text_is_never_evaluated(export, tmp_path):
    code = f"__import__('pathlib').Path({str(tmp_path / 'ran')!r}).touch()"
    for start, text in enumerate((code, "{'mod': " + code + ", 'op': 'add', 'args': [inf]}")):
        export.range(start, 90 - start, text)
    export.range(3, 80, "{'op': [[[")
    export.launch(10)
    trace = export.load()
    assert not (tmp_path / "ran").exists()
    assert values(trace.kernels.ranges) == [code]
    assert oddities(trace)["unreadable_marker"] == 1


def test_invalid_utf8_and_null_text(export):
    export.range(0, 90, None)
    export.range(1, 80, "placeholder")
    export.range(2, 70, "a\0b")
    export.db.execute("update NVTX_EVENTS set text = cast(x'66ff6f' as text) where start = 1")
    export.launch(10)
    assert values(export.load().kernels.ranges) == ["f\ufffdo > a\0b"]


@pytest.mark.slow
def test_nsyss_own_pytorch_ranges_give_layers(nsys, tmp_path):
    (tmp_path / "job.py").write_text("""
import torch
model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Sequential(torch.nn.ReLU()))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for x in torch.utils.data.DataLoader(torch.ones(6, 2), batch_size=2):
    model(x).sum().backward()
    optimizer.step()
""")
    path, _ = record(tmp_path / "job.py", tmp_path / "r", flags=["--pytorch=functions-trace"])
    export = Export(path, schema="")
    start, thread = export.db.execute(
        "select start, globalTid from NVTX_EVENTS join StringIds on id = textId "
        "where value = 'Sequential.1.0' order by start desc"
    ).fetchone()
    export.launch(start + 1, tid=thread & 0xFFFFFF, pid=thread >> 24 & 0xFFFFFF)
    trace = export.load()
    (kernel,) = trace.kernels.itertuples()
    assert (kernel.layer, kernel.phase, kernel.step) == ("Sequential.1.0", "forward", 2)
    assert {"data", "backward", "optimizer"} <= set(trace.ranges.kind)


def test_nvprof_names_are_demangled(traces):
    trace = pyprof.load(traces / "v100-nvprof-pyprof-lm.sql")
    assert not trace.kernels.kernel_name.str.startswith("_Z").any()
    assert "V100" in trace.devices.name.iloc[0]
    assert trace.kernels.launch_ns.notna().all()


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress, zstd])
def test_content_decides_in_a_read_only_folder_with_an_awkward_name(export, tmp_path, pack):
    export.launch(10, duration=42)
    folder = tmp_path / "run #1 100% é?"
    folder.mkdir()
    path = folder / "a b#c%20d?e=[1]*é.json"
    path.write_bytes(pack(export.save().read_bytes()))
    folder.chmod(0o555)
    for given in (path, folder):
        assert values(pyprof.load(given).kernels.duration_ns) == [42]
    assert list(folder.iterdir()) == [path]
