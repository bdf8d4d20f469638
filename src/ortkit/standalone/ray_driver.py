"""Joins a Ray cluster and runs `ray_worker` on each of its nodes. Ray is noisy and can hang, so this is a job."""

from __future__ import annotations

import os
import time
from typing import Any, Callable

from . import ray_worker

# A task that reserves no GPU would be shown none, and one that did would wait for a busy node.
_SEE_EVERY_GPU = {f"RAY_EXPERIMENTAL_NOSET_{maker}_VISIBLE_DEVICES": "1" for maker in ("CUDA", "HIP", "ROCR")}
_LEFT_ON_PURPOSE = (1, 3, 4)  # of Ray's reasons for a death: stopped, preempted, drained when idle


def run(request: dict[str, Any], report: Callable[..., None]) -> None:
    try:
        import ray

        ray.init(request["address"], log_to_driver=False)
        try:
            _ask_every_node(ray, request, report)
        finally:
            ray.shutdown()
    except Exception as error:
        report(error=str(error) or type(error).__name__)


def _ask_every_node(ray: Any, request: dict[str, Any], report: Callable[..., None]) -> None:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    nodes = [node for node in ray.nodes() if node["Alive"] or node.get("DeathReason") not in _LEFT_ON_PURPOSE]
    report(nodes=[_describe(node) for node in nodes])
    ray.cloudpickle.register_pickle_by_value(ray_worker)
    task = ray.remote(num_cpus=0, max_retries=0, runtime_env={"env_vars": _SEE_EVERY_GPU})(ray_worker.collect_facts)
    with open(request["source"], "rb") as file:
        arguments = (ray.put(file.read()), request["options"], request["seconds"])
    pending = {}
    for node in (node["NodeID"] for node in nodes if node["Alive"]):
        there = NodeAffinitySchedulingStrategy(node, soft=False)
        pending[task.options(scheduling_strategy=there).remote(*arguments)] = node
    deadline = time.monotonic() + request["seconds"]
    while pending and time.monotonic() < deadline:
        for answer in ray.wait(list(pending), timeout=max(deadline - time.monotonic(), 0))[0]:
            node = pending.pop(answer)
            try:
                facts = ray.get(answer)
            except Exception as error:
                report(**{node: str(getattr(error, "cause", None) or error)})
            else:
                with open(os.path.join(request["folder_for_facts"], node), "w", encoding="ascii") as saved:
                    saved.write(facts)


def _describe(node: dict[str, Any]) -> dict[str, Any]:
    return {
        "id": node["NodeID"],
        "address": node["NodeManagerAddress"],
        "hostname": node["NodeManagerHostname"],
        "is_alive": node["Alive"],
        "has_gpus": bool(node["Resources"].get("GPU")),
    }
