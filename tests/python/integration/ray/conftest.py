"""A cluster of two nodes on this machine, which stays on loopback."""

import os

import pytest

# Despite its name, the first makes Ray use loopback on any system. Ray reads both when it is imported.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
# A cluster would still report that its statistics are off. This is no URL, so nothing is looked up or sent.
os.environ["RAY_USAGE_STATS_REPORT_URL"] = "off"


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """Without this file, Ray asks the metadata addresses of three clouds where it runs, even with statistics off."""
    folder = tmp_path_factory.mktemp("home")
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    return folder


@pytest.fixture(scope="module")
def cluster(home):
    import ray
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 2, "num_gpus": 0, "object_store_memory": 400 << 20, "include_dashboard": False}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        cluster = Cluster(initialize_head=True, head_node_args=node)
        cluster.add_node(**node)
    ray.init(address=cluster.address)
    assert [each["NodeManagerAddress"] for each in ray.nodes()] == ["127.0.0.1"] * 2
    yield cluster
    ray.shutdown()
    cluster.shutdown()
