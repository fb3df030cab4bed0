"""Tensors that stay on the device: made-up ones on the stand-in, and PyTorch's on a GPU."""

import ctypes
import enum

import numpy as np
import pytest

import treadle
from support import assert_close, parse_model

# PyTorch names devices by an enumeration too.
HOST, OTHER_DEVICE = enum.IntEnum("DeviceType", {"host": 1, "other": 12})
MODEL = parse_model("twice (float[n, 3] x) => (float[n, 3] y, int64[n, 1] z) { y = Add(x, x) z = ArgMax<axis = 1>(x) }")
X = np.array([[1, 5, 2], [7, 0, 3]], np.float32)


class Relabelled:
    """A DLPack tensor that claims to be on another device. The stand-in's memory is really the host's."""

    def __init__(self, source, device):
        self.source = source
        self.device = device

    def __dlpack_device__(self):
        return self.device, 0

    def __dlpack__(self, **options):
        capsule = self.source.__dlpack__(max_version=(1, 0))
        pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
        # The version, the context, the deleter, the flags and the data come first, in 8 bytes each.
        ctypes.c_int32.from_address(address + 40).value = self.device
        return capsule


def test_outputs_stay_on_the_device_that_an_input_is_on(stand_in):
    outputs = stand_in.compile(MODEL).run({"x": Relabelled(X, OTHER_DEVICE)})
    assert outputs["y"].__dlpack_device__() == (OTHER_DEVICE, 0)
    arrays = {name: np.from_dlpack(Relabelled(output, HOST)) for name, output in outputs.items()}
    assert_close(arrays, {"y": 2 * X, "z": np.array([[1], [0]])})


def test_an_output_feeds_the_next_run_and_one_graph_serves_any_addresses(stand_in, counts):
    session = treadle.Session(stand_in.compile(MODEL))
    value = Relabelled(X, OTHER_DEVICE)
    for _ in range(4):
        value = session.run({"x": value})["y"]
    result = np.zeros_like(X)
    session.run({"x": value}, out={"y": Relabelled(result, OTHER_DEVICE)})
    assert_close(result, 32 * X)
    assert (counts.captures, counts.replays) == (1, 4)


def test_a_tensor_that_cannot_be_used_is_refused(stand_in):
    model = stand_in.compile(MODEL)
    with pytest.raises(treadle.InputError, match='input "x": a tensor on a device must be contiguous'):
        model.run({"x": Relabelled(X[::-1], OTHER_DEVICE)})
    with pytest.raises(treadle.InputError, match="it is float64"):
        model.run({"x": Relabelled(X.astype(np.float64), OTHER_DEVICE)})
    with pytest.raises(treadle.InputError, match="which the model does not run on"):
        treadle.compile(MODEL).run({"x": Relabelled(X, OTHER_DEVICE)})
    frozen = X.copy()
    frozen.flags.writeable = False
    with pytest.raises(treadle.InputError, match="contiguous and writable"):
        model.run({"x": X}, out={"y": Relabelled(frozen, OTHER_DEVICE)})


@pytest.fixture
def torch(gpu):
    return pytest.importorskip("torch")


def test_pytorch_tensors_go_in_and_out(gpu, torch):
    session = treadle.Session(gpu.compile(MODEL))
    for rows in (0, 2, 2, 2, 300_000):
        x = torch.randn(rows, 3, device="cuda")
        y = torch.from_dlpack(session.run({"x": x})["y"])
        assert y.is_cuda and torch.equal(y, 2 * x)
        z = torch.zeros(rows, 1, dtype=torch.int64, device="cuda")
        session.run({"x": x.cpu().numpy()}, out={"z": z})
        assert torch.equal(z, x.argmax(1, keepdim=True))


def test_a_run_waits_for_the_stream_that_is_still_making_its_input(gpu, torch):
    session = treadle.Session(gpu.compile(MODEL))
    x, y = torch.zeros(2, 2, 3, device="cuda")
    busy = torch.ones(4096, 4096, device="cuda")
    torch.cuda.synchronize()
    for value, stream in enumerate([torch.cuda.default_stream(), torch.cuda.Stream()] * 3, 1):
        with torch.cuda.stream(stream):
            for _ in range(5):
                busy @ busy
            x.fill_(value)
            session.run({"x": x}, outputs=["y"], out={"y": y})
            assert y.eq(2 * value).all()
