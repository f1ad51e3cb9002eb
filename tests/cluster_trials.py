"""Real submissions and real failures, on one machine. Needs root, iproute2, openssh-server and rsync.

    python tests/cluster_trials.py SOURCE failures hosts submissions autoscaler slurm

Each trial runs in namespaces of its own, with no route out and no other process in sight, and compares a threshold by
access-limit sweep with an undisturbed one: every number of every task, and the ledgers.
"""

import argparse
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import ray
import yaml
from helpers import AMU, outcome, wait_until
from nodes import RAY, ledgers, start_worker, titled

from amu.cluster import connect, serve, stop
from amu.memory import Rules, Run, from_dataset, ingest

DEPLOY = Path(__file__).resolve().parents[1] / "deploy"
GRID = ["--grid", "threshold=0.3,1", "--grid", "access-limit=0,1,2,none"]
SETTINGS = ["--tasks=5", "--exemplars=4", "--epochs=2", "--batch-size=32", "--image-size=16", "--threads=1"]
SWEEP = [*GRID, *SETTINGS, "--method=my_method.py:Anchored", "--update=recall"]
QUIET_RAY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/"}
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
FAKE_CLOUD = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
HEAD = "10.77.0.1"


def call(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def require_undisturbed(out, store="store"):
    def summary(folder, store):
        runs = sorted(Path(folder, "runs").iterdir())
        return [outcome(run) for run in runs], ledgers(store, runs)

    found, expected = summary(out, store), summary("undisturbed", "store")
    assert found == expected, f"{out} differs"
    print(f"{out}: {len(found[0])} points and their ledgers equal the undisturbed ones", flush=True)


def failures(home):
    """A head and two workers, each with its own network, processes and files."""
    _start_head()
    workers = [_networked_worker(number, home) for number in (2, 3)]
    everything, command = psutil.Process(1), [AMU, "sweep", "store", "--out=out", f"--address={HEAD}:6379", *SWEEP]
    victims = {
        "a learner": lambda: titled(everything, "LearnerActor.learn"),
        "an evaluator": lambda: titled(everything, "EvaluatorActor."),
        "the memory actor": lambda: titled(everything, "MemoryActor"),
        "the driver": lambda: [job],
        "a whole worker": lambda: [worker for worker in workers if titled(worker, "LearnerActor.learn")],
    }
    job = psutil.Popen(command)
    for name, find in victims.items():
        before = _trainings()
        wait_until(lambda before=before: len(_trainings() - before) >= 2)  # so it has got over the last one
        while not (found := find()):
            assert job.poll() is None, f"the sweep ended before {name} could be killed"
        found[0].kill()
        print(f"Killed {name}", flush=True)
        if found[0] is job:
            job.wait()
            job = psutil.Popen(command)
    assert job.wait() == 0
    require_undisturbed("out")

    started = time.monotonic()
    assert subprocess.run([*command, "--device=cuda"]).returncode == 2
    print(f"A GPU was refused after {time.monotonic() - started:.0f} s")


def hosts(home):
    """Three hosts whose links are capped: their rate beside one host's, and a sweep in which one is killed."""
    _start_head()
    workers, where = [_networked_worker(number, home) for number in (2, 3, 4)], f"--address={HEAD}:6379"
    for number in 2, 3, 4:
        call(*f"tc -n w{number} qdisc add dev eth0 root tbf rate 40mbit burst 64kb latency 200ms".split())
    random = np.random.default_rng(0)
    images = [(random.integers(256, size=(32, 32, 3), dtype=np.uint8), n % 100) for n in range(5000)]
    ingest("wide", from_dataset(images))
    ray.init(f"{HEAD}:6379")
    wait_until(lambda: len(ray.nodes()) == 4)
    one, three = _rate(1), _rate(3)
    print(f"Samples a second: {one:,.0f} from one host and {three:,.0f} from three, {three / one:.2f} times as many")

    call(AMU, "memory", "serve", "store", where, "--hosts=3")
    job = psutil.Popen([AMU, "sweep", "store", "--out=out", where, *SWEEP])
    while len(_trainings()) < 4:
        assert job.poll() is None
        time.sleep(0.5)
    workers[0].kill()
    assert job.wait() == 0
    print(call(AMU, "memory", "stats", "store", where))
    require_undisturbed("out")


def _rate(hosts):
    serve("wide", f"{HEAD}:6379", hosts=hosts)
    with connect("wide") as memory:
        memory._store = None  # as on any other node
        wait_until(lambda: [host["state"] for host in memory.stats()["hosts"]] == ["ready"] * hosts)
        task, names = next(iter(Run(memory, Rules([list(memory.classes())]))))
        started = time.monotonic()
        samples = sum(len(task.draw(dict.fromkeys(names, 25)).images) for _ in range(4))
        seconds = time.monotonic() - started
    stop("wide")
    return samples / seconds


def _start_head():
    call("sh", "-c", f"ip link add hub type bridge && ip addr add {HEAD}/24 dev hub && ip link set hub up")
    call(RAY, "start", "--head", f"--node-ip-address={HEAD}", "--num-cpus=0", "--include-dashboard=False")


def _trainings():
    return {task["training"] for file in Path("out").glob("runs/*/results.json") for task in outcome(file.parent)}


def _networked_worker(number, home):
    call(
        "sh",
        "-ec",
        """ip netns add w$0; ip link add v$0 type veth peer name eth0 netns w$0; ip link set v$0 master hub up
        ip -n w$0 addr add 10.77.0.$0/24 dev eth0; ip -n w$0 link set eth0 up; ip -n w$0 link set lo up""",
        number,
    )
    enter = ["nsenter", f"--net=/run/netns/w{number}"]
    start = [RAY, "start", "--block", f"--address={HEAD}:6379", f"--node-ip-address=10.77.0.{number}", "--num-cpus=1"]
    own_tmp = ["sh", "-c", 'mount -t tmpfs none "$RAY_TMPDIR" && exec "$0" "$@"']
    return start_worker([*own_tmp, *start], home, home.with_name(f"w{number}"), enter)


def submissions(home):
    """deploy/hosts.yaml with this machine as its one host, on which AMU is installed already."""
    _start_sshd(home)
    config = yaml.safe_load((DEPLOY / "hosts.yaml").read_text()) | {"setup_commands": [], "file_mounts": {}}
    config["provider"] |= {"head_ip": "127.0.0.1", "worker_ips": []}
    config["auth"] = {"ssh_user": "root", "ssh_private_key": str(home / "key")}
    Path("hosts.yaml").write_text(yaml.safe_dump(config))
    os.environ |= LOOPBACK
    call(RAY, "up", "--yes", "--no-config-cache", "hosts.yaml")
    Path("laptop").mkdir()
    Path("laptop/my_method.py").write_text(Path("my_method.py").read_text())
    job = [RAY, "job", "submit", "--address=http://127.0.0.1:8265", f"--runtime-env={DEPLOY / 'runtime-env.yaml'}"]
    for out, command in {
        "by-submit": [RAY, "submit", home / "hosts.yaml", DEPLOY / "submit.py", "--"],
        "by-job-submit": [*job, "--", "amu"],
    }.items():
        before, readings = _samples_read(), set()
        submitted = subprocess.Popen([*command, "sweep", "store", f"--out={out}", *SWEEP], cwd="laptop")
        while submitted.poll() is None:
            readings.add(_samples_read() - before)
            time.sleep(1)
        assert submitted.returncode == 0
        assert len(readings) > 2
        print(f"Samples read, as seen from outside the job: {sorted(readings)}")
        require_undisturbed(out)
    stranger = subprocess.run([*job, "--", "true"], cwd="laptop", env=os.environ | {"RAY_AUTH_TOKEN": "wrong"})
    assert stranger.returncode
    print("Listening on:", {each.laddr.ip for each in psutil.net_connections() if each.status == psutil.CONN_LISTEN})


def _start_sshd(home):
    """Logins get this home, and this environment."""
    exports = QUIET_RAY | LOOPBACK | {name: os.environ[name] for name in ("PATH", "RAY_TMPDIR")}
    Path(".profile").write_text("".join(f"export {name}='{value}'\n" for name, value in exports.items()))
    Path(".bashrc").touch()
    Path("passwd").write_text(Path("/etc/passwd").read_text().replace(":/root:", f":{home}:"))
    call("mount", "--bind", "passwd", "/etc/passwd")
    Path("/run/sshd").mkdir()
    call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key")
    options = ["ListenAddress=127.0.0.1", f"AuthorizedKeysFile={home}/key.pub", "StrictModes=no"]
    call("/usr/sbin/sshd", "-f", os.devnull, "-h", home / "key", *(f"-o{option}" for option in options))


def _samples_read():
    classes = json.loads(call(AMU, "memory", "stats", "store", "--json"))["classes"]
    return sum(entry["samples_read"] for entry in classes.values())


def autoscaler(home):
    """A head without cores, whose autoscaler starts workers as processes on this machine."""
    head = "f" * 51 + "0" * 5  # the id that Ray's stand-in for a cloud expects
    worker = {"CPU": 1, "object_store_memory": 200_000_000}
    config = yaml.safe_load((DEPLOY / "aws.yaml").read_text()) | {
        "file_mounts": {},
        "head_node_type": "ray.head.default",
    }
    config |= dict.fromkeys(["head_setup_commands", "worker_setup_commands", "cluster_synced_files"], ())
    config["provider"] = {"type": "external", "module": FAKE_CLOUD, "launch_multiple": True, "head_node_id": head}
    config["provider"] |= dict.fromkeys(
        ["use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"], True
    )
    config["available_node_types"] = {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "worker": {"resources": worker, "node_config": {}, "min_workers": 0, "max_workers": 2},
    }
    Path("cloud.yaml").write_text(json.dumps(config))
    os.environ |= LOOPBACK
    fake = {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "1"}
    fake |= {"RAY_CLOUD_INSTANCE_ID": head, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": head}
    call(RAY, "start", "--head", "--num-cpus=0", "--autoscaling-config=cloud.yaml", env=os.environ | fake)
    printed = call(AMU, "sweep", "store", "--out=out", "--address=auto", *SWEEP)
    print(printed)
    assert "Waiting for 1 CPU" in printed
    require_undisturbed("out")


def slurm(home):
    """The batch script without Slurm, on one node: stopped as at its time limit, and submitted again."""
    job = {"SLURM_JOB_ID": "1", "SLURM_JOB_NUM_NODES": "1", "SLURM_CPUS_PER_TASK": "2"}
    os.environ |= LOOPBACK | job
    call("hostname", "localhost")
    Path("hosts").write_text("127.0.0.1 localhost\n")
    call("mount", "--bind", "hosts", "/etc/hosts")
    command = ["bash", DEPLOY / "slurm.sbatch", "store", "out", *SWEEP]
    first = subprocess.Popen(command)
    wait_until(lambda: list(Path("out").glob("runs/*/checkpoints/task-002*")))
    first.terminate()
    assert first.wait() == 130
    assert subprocess.run(command).returncode == 0
    call("sh", "-c", "rsync -a --exclude=/ledger store/ saved && cp -r out.ledger saved/ledger")
    require_undisturbed("out", "saved")


TRIALS = {trial.__name__: trial for trial in (failures, hosts, submissions, autoscaler, slurm)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", help="`digits`, or the full path of a small source of ten or more classes")
    parser.add_argument("trials", nargs="+", choices=TRIALS)
    options = parser.parse_args()
    if os.getpid() == 1:
        call("sh", "-c", "ip link set lo up && mount -t tmpfs none /run")
        return TRIALS[options.trials[0]](Path.cwd())
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        start = Path(folder, "start")
        start.mkdir()
        (start / "ray_bootstrap_config.yaml").write_text("{}")
        call("cp", DEPLOY.parent / "examples" / "my_method.py", start)
        call(AMU, "memory", "ingest", start / "store", options.source)
        call(AMU, "sweep", "store", "--out=undisturbed", "--in-process", *SWEEP, cwd=start)
        for number, trial in enumerate(options.trials):
            call("cp", "-r", start, home := f"{folder}/{trial}")
            own = {"HOME": home, "RAY_TMPDIR": f"{folder}/{number}", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
            own["PATH"] = f"{AMU.parent}:{os.environ['PATH']}"
            isolate = ["unshare", "--net", "--uts", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
            command = [*isolate, sys.executable, Path(__file__).resolve(), options.source, trial]
            subprocess.run(command, cwd=home, env=os.environ | QUIET_RAY | own, check=True)


if __name__ == "__main__":
    main()
