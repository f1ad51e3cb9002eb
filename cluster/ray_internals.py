"""Every private function of Ray that AMU calls. pyproject.toml bounds Ray's version to those that were tested."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

import ray
from ray._private import ray_constants


@contextmanager
def as_a_single_machine() -> Iterator[None]:
    """Ray keeps its token and its cluster flag from when it first read the environment, perhaps in a user's code."""
    tokens = ray._raylet.AuthenticationTokenLoader.instance()  # type: ignore[attr-defined]
    tokens.reset_cache()
    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before
        tokens.reset_cache()


def stop_monitors() -> None:
    """Of the Ray that this process started. They poll several times a second, for logs and for autoscaling."""
    node = ray._private.worker._global_node
    assert node
    node.kill_log_monitor(check_alive=False)
    node.kill_monitor(check_alive=False)


def nodes_are_starting() -> bool:
    """Whether an autoscaler is adding a node. Its two versions report that in different places."""
    from ray.autoscaler.v2.sdk import get_cluster_status
    from ray.experimental.internal_kv import _internal_kv_get

    report = json.loads(_internal_kv_get("__autoscaling_status") or "{}").get("autoscaler_report") or {}
    status = get_cluster_status(ray.get_runtime_context().gcs_address)
    return any(
        [report.get("pending_nodes"), report.get("pending_launches"), status.pending_nodes, status.pending_launches]
    )


def exports_metrics() -> bool:
    """Ray has a Prometheus endpoint only with its `default` extra."""
    from ray._private.utils import get_dashboard_dependency_error

    return not get_dashboard_dependency_error()
