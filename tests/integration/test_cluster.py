"""A real Dask scheduler with two workers on 127.0.0.1, whose cache is not the client's."""

import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from helpers.processes import (
    FAULT_MODEL_PATH,
    build_arguments,
    build_experiment,
    filter_running_processes,
    list_child_processes,
    read_fault_pids,
    soak,
    start_cli,
    wait_until,
)

from ld2bench import InputError
from ld2bench.ipc.requests import TuningOptions
from ld2bench.records.store import RecordStore
from ld2bench.runner.experiment import Runner, open_runner
from ld2bench.runner.resume import run_missing_trials

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")

from ld2bench.executors import cluster_worker, dataset_transfer  # noqa: E402  # these need Dask

CONNECT_TIMEOUT_KEY = "distributed.comm.timeouts.connect"


@pytest.fixture(scope="module")
def dask_cluster(tmp_path_factory):
    with soak.LoopbackCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.add_worker()
        cluster.add_worker()
        with distributed.Client(cluster.address, set_as_default=False) as client:
            client.wait_for_workers(2)
        yield cluster


@pytest.fixture
def open_remote_runner(dask_cluster, local_executor, tiny_dataset, tmp_path):
    """Return a function that opens a runner on the cluster."""

    def open_remote_runner(scheduler=dask_cluster.address, **options):
        run_options = build_experiment(
            tiny_dataset, tmp_path / "remote", scheduler=scheduler, **options
        )
        # Caches the model inspection, so that the remote runner starts no local fork server.
        Runner(run_options, local_executor, local_executor).plan()
        return open_runner(run_options)

    return open_remote_runner


def collect_records(runner_context):
    with runner_context as runner:
        return runner.run(runner.plan()).records


def extract_scores(records):
    return [(record.status, record.measures.score, record.history.loss) for record in records]


def test_cluster_scores_and_predictions_equal_local_ones(
    run, open_remote_runner, dask_cluster, tmp_path, monkeypatch
):
    monkeypatch.setattr(dataset_transfer, "_CHUNK_BYTES", 3000)
    model_path = shutil.copy(FAULT_MODEL_PATH, tmp_path)
    options = {"models": ["ld2", "gcnjk", model_path], "runs": 2}
    options |= {"save_predictions": True, "save_models": True}
    local_records = run(**options)
    with open_remote_runner(**options) as runner:
        plan = runner.plan()
        (
            tmp_path / FAULT_MODEL_PATH.name
        ).unlink()  # the workers must use the source in the request
        records = runner.run(plan).records
        assert runner.executor.capacity == 2
    assert extract_scores(records) == extract_scores(local_records)
    assert {record.status for record in records} == {"ok"}
    assert len(list(dask_cluster.directory.glob("cache/prepared/*"))) == 1
    local_store, remote_store = RecordStore(tmp_path / "results"), RecordStore(tmp_path / "remote")
    for record in records:
        assert remote_store.load_record(record.trial) == record
        expected = local_store.get_predictions_path(record.trial).read_bytes()
        assert remote_store.get_predictions_path(record.trial).read_bytes() == expected
        local_files, remote_files = (
            {path.name: path.read_bytes() for path in directory.rglob("*.*")}
            for store in (local_store, remote_store)
            for directory in [store.get_model_directory(record.trial)]
        )
        assert "weights.safetensors" in remote_files
        assert remote_files == local_files
    assert not list(dask_cluster.directory.rglob("*.part"))


def test_cluster_listens_on_loopback_only(dask_cluster):
    listening_addresses = {
        connection.laddr.ip
        for process in filter_running_processes([dask_cluster.scheduler, *dask_cluster.workers])
        for connection in process.net_connections()
        if connection.status == "LISTEN"
    }
    assert listening_addresses == {"127.0.0.1"}


def test_worker_runs_one_trial_at_a_time_with_two_clients(open_remote_runner, dask_cluster):
    options = {"set": {"fault": "sleep", "amount": 0.4}, "runs": 3}
    runner_contexts = [open_remote_runner(seed=seed, **options) for seed in (0, 1)]
    samples = []  # (trials on the busiest worker, trials on all workers)
    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(collect_records, context) for context in runner_contexts]

        def sample_trial_counts():
            counts = [
                len(list_child_processes(list_child_processes([worker])))
                for worker in filter_running_processes(dask_cluster.workers)
            ]
            samples.append((max(counts), sum(counts)))
            return all(future.done() for future in futures)

        wait_until(sample_trial_counts, "both clients")
    assert [record.status for future in futures for record in future.result()] == ["ok"] * 6
    assert max(samples) == (1, 2)


def test_tuning_trial_is_pruned_and_its_embeddings_are_deleted(open_remote_runner, dask_cluster):
    embeddings_directory = dask_cluster.directory / "cache" / "embeddings"
    tuning_options = TuningOptions(pruning_thresholds={1: 2.0}, reuse_key="abc")
    with open_remote_runner(models=["sgc"]) as runner:
        jobs = [job.model_copy(update={"search": tuning_options}) for job in runner.plan().jobs]
        [record] = run_missing_trials(jobs, runner.store, runner.executor)
        assert list(embeddings_directory.rglob("*.npy"))
    assert (record.measures.epochs, record.measures.score) == (1, None)
    assert record.measures.val_score > 0
    assert not list(embeddings_directory.rglob("*.npy"))


def test_worker_records_oom_with_its_default_ram_limit(open_remote_runner):
    [record] = collect_records(
        open_remote_runner(set={"fault": "cuda_oom", "fault_phase": "infer"})
    )
    assert (record.status, record.failure.phase) == ("oom", "infer")
    assert not record.max_ram_given
    assert record.max_ram_bytes > 2**28


def test_remote_trial_exits_when_client_is_killed(
    open_remote_runner, dask_cluster, tiny_dataset, tmp_path
):
    pid_file = tmp_path / "pids"
    settings = {"fault": "hang", "pid_file": pid_file}
    open_remote_runner(set=settings)
    client = start_cli(
        build_arguments(tiny_dataset, tmp_path, "--scheduler", dask_cluster.address, **settings)
    )
    trial = psutil.Process(wait_until(lambda: read_fault_pids(pid_file), "the trial")[0])
    client.kill()
    client.communicate()
    wait_until(lambda: not filter_running_processes([trial]), "the trial to exit", 20)


def test_trial_of_lost_worker_is_rescheduled_and_stored_once(
    run, open_remote_runner, dask_cluster, tmp_path
):
    flag_file, pid_file = tmp_path / "flag_file", tmp_path / "pids"
    options = {
        "set": {
            "fault": "hang",
            "fault_phase": "train",
            "flag_file": flag_file,
            "pid_file": pid_file,
        }
    }
    local_records = run(**options)
    flag_file.touch()
    with ThreadPoolExecutor() as pool:
        future = pool.submit(collect_records, open_remote_runner(**options))
        trial = psutil.Process(wait_until(lambda: read_fault_pids(pid_file), "the trial")[0])
        flag_file.unlink()
        worker = trial.parent().parent()
        worker.kill()
        assert extract_scores(future.result()) == extract_scores(local_records)
    dask_cluster.add_worker()
    assert not filter_running_processes([trial])
    assert RecordStore(tmp_path / "remote").load_records() == (future.result(), [])


def test_executor_rejects_workers_of_another_version(open_remote_runner, monkeypatch):
    monkeypatch.setattr(cluster_worker, "PROTOCOL_VERSION", 0)
    with pytest.raises(InputError, match=r"No worker can run.* the client has .*protocol 0"):
        collect_records(open_remote_runner())


def test_executor_rejects_device_that_no_worker_has(open_remote_runner):
    with pytest.raises(InputError, match=r"No worker can run.*There is no device cuda:63"):
        collect_records(open_remote_runner(device="cuda:63"))


@pytest.mark.parametrize("scheme", ["tcp", "tls", "nonsense"])
def test_executor_reports_unreachable_scheduler(open_remote_runner, scheme):
    with socket.socket() as bound_socket, dask.config.set({CONNECT_TIMEOUT_KEY: "0.3s"}):
        bound_socket.bind(("127.0.0.1", 0))  # reserves a port on which nothing listens
        address = f"{scheme}://127.0.0.1:{bound_socket.getsockname()[1]}"
        with pytest.raises(InputError, match=f"Cannot reach a Dask scheduler at {address}"):
            collect_records(open_remote_runner(address))


def test_executor_times_out_without_workers(open_remote_runner, tmp_path, caplog):
    with (
        soak.LoopbackCluster(tmp_path) as cluster,
        pytest.raises(TimeoutError, match="No worker joined"),
    ):
        collect_records(open_remote_runner(cluster.address, timeout=0.5))
    assert "The scheduler has no workers" in caplog.text


def test_executor_reports_lost_scheduler(open_remote_runner, tmp_path):
    with (
        soak.LoopbackCluster(tmp_path) as cluster,
        dask.config.set({CONNECT_TIMEOUT_KEY: "1s"}),
        open_remote_runner(cluster.address) as runner,
    ):
        runner.executor._refresh_workers()  # connects
        cluster.scheduler.kill()
        with pytest.raises(ConnectionError, match="Lost the scheduler"):
            runner.run(runner.plan())


def test_executor_reports_missing_tls_certificate(open_remote_runner, tmp_path):
    keys = ("ca-file", "client.cert", "client.key")
    tls_config = {f"distributed.comm.tls.{key}": str(tmp_path / "missing.pem") for key in keys}
    with dask.config.set(tls_config), pytest.raises(InputError, match="TLS"):
        collect_records(open_remote_runner())


def test_open_runner_reports_missing_dask(open_remote_runner, monkeypatch):
    monkeypatch.setattr("ld2bench.runner.experiment.find_spec", lambda _: None)
    with pytest.raises(InputError, match="pip install distributed"):
        collect_records(open_remote_runner())


def test_lock_gpu_serializes_users_of_the_same_gpu_only():
    is_waiting, order = threading.Event(), []

    def acquire_locked_gpu():
        with cluster_worker.lock_gpu("GPU-aaaa", lambda *_: is_waiting.set()):
            order.append("second")

    with ThreadPoolExecutor() as pool, cluster_worker.lock_gpu("GPU-aaaa", None):
        pool.submit(acquire_locked_gpu)
        assert is_waiting.wait(20)
        with cluster_worker.lock_gpu("GPU-bbbb", None):
            order.append("first")
    assert order == ["first", "second"]


def test_results_are_complete_after_random_kills(tmp_path):
    assert soak.run_soak_test(tmp_path, trials=40, kills=4, seed=0) == []
