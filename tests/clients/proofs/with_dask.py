from dask.distributed import Client
from dask_jobqueue import SLURMCluster

if __name__ == "__main__":
    with (
        SLURMCluster(
            cores=1,
            memory="1GB",
            interface="lo",
            scheduler_options={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        cluster.scale(2)
        client.wait_for_workers(2, timeout=200)
        squares = client.map(lambda number: number**2, range(100))
        assert client.submit(sum, squares).result() == 328350
