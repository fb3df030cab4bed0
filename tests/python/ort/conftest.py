"""Keeps these tests out of the user's compile cache, and runs them on both modules where they say what both do."""

import importlib

import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TREADLE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(params=["onnxruntime", "treadle.ort"])
def ort(request):
    return importlib.import_module(request.param)


@pytest.fixture
def errors(ort):
    return ort.errors if ort.__name__ == "treadle.ort" else ort.capi.onnxruntime_pybind11_state
