"""A Dask cluster of processes on loopback."""

import os
from contextlib import contextmanager


def own_line():
    """The hub's mock tells its clients by their User-Agent, and gives each its own bandwidth."""
    from huggingface_hub import constants

    constants.HF_HUB_USER_AGENT_ORIGIN = str(os.getpid())


@contextmanager
def dask_client(hub, home, workers):
    from distributed import Client, LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": home / "dask"}
    environment = {key: value for key, value in hub.environment().items() if key.startswith("HF_")}
    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, env=environment, **loopback) as local,
        Client(local) as client,
    ):
        client.register_worker_callbacks(own_line)
        yield client
