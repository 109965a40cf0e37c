"""Remote pools, with a real Kubernetes API server, an S3 server and MLflow behind a password.

There is no container engine. So the test plays the node: it runs each pod's command on an empty
disk, and reports how that ended to the API server.
"""

import json
import os
import re
import secrets
import subprocess
import sys
import threading
from pathlib import Path
from unittest import mock

import pytest
import requests
import yaml
from mlflow import MlflowClient

import ctrflow
from support import DAILY, SMALL, day, wait_until, write_config, write_days

pytestmark = pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")
PROGRAMS = Path(sys.executable).parent
TEMPLATE = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"labels": {"team": "ads"}},
    "spec": {
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
        "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}],
        "containers": [
            {"name": "base", "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}]}
        ],
    },
}


@pytest.fixture
def cluster(start, free_port, side_environment, monkeypatch):
    """A session with the API server, which Airflow's default connection names too."""
    programs, token = side_environment("kubernetes"), secrets.token_hex()
    etcd, peer, port = (free_port() for _ in range(3))
    store = f"http://127.0.0.1:{etcd}"
    urls = [f"--listen-client-urls={store}", f"--advertise-client-urls={store}"]
    start(programs / "etcd", *urls, f"--listen-peer-urls=http://127.0.0.1:{peer}", port=etcd)
    subprocess.run(["openssl", "genrsa", "-out", "key.pem"], check=True)
    Path("tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    start(
        programs / "kube-apiserver",
        *(f"--etcd-servers={store}", "--bind-address=127.0.0.1", f"--secure-port={port}"),
        *(
            "--cert-dir=certificates",
            "--token-auth-file=tokens.csv",
            "--advertise-address=127.0.0.1",
        ),
        *("--service-account-key-file=key.pem", "--service-account-signing-key-file=key.pem"),
        *("--service-account-issuer=test", "--disable-admission-plugins=ServiceAccount"),
        *("--service-cluster-ip-range=10.0.0.0/24", "--endpoint-reconciler-type=none"),
        port=port,
    )
    session, server = requests.Session(), f"https://127.0.0.1:{port}"
    session.trust_env, session.verify = False, False
    session.headers["Authorization"] = f"Bearer {token}"
    session.pods = f"{server}/api/v1/namespaces/default/pods"
    wait_until(lambda: session.get(f"{server}/api/v1/namespaces/default").ok)
    settings = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [
            {"name": "test", "cluster": {"server": server, "insecure-skip-tls-verify": True}}
        ],
        "users": [{"name": "test", "user": {"token": token}}],
    }
    connection = {"conn_type": "kubernetes", "extra": {"kube_config": json.dumps(settings)}}
    monkeypatch.setenv("AIRFLOW_CONN_KUBERNETES_DEFAULT", json.dumps(connection))
    return session


class Node:
    def __init__(self, cluster, secret):
        self._cluster, self._secret, self.pods, self.logs = cluster, secret, [], []

    def run(self, task, run_id, **context):
        """Executes a task, and its pod meanwhile."""
        instance = mock.Mock(dag_id="shop", task_id=task.task_id, try_number=1, map_index=-1)
        instance.stats_tags = {}
        instance.log_url = "http://127.0.0.1:1/dags/shop/runs/a/tasks/b"
        context |= {
            "ti": instance,
            "dag": task.dag,
            "run_id": run_id,
            "outlet_events": mock.MagicMock(),
        }
        done = threading.Event()
        (thread := threading.Thread(target=self._serve, args=[done])).start()
        try:
            return task.execute(context)
        finally:
            done.set()
            thread.join()

    def _serve(self, done):
        while not done.wait(0.2):
            for pod in self._cluster.get(self._cluster.pods).json()["items"]:
                if pod["status"]["phase"] == "Pending":
                    self.pods.append(pod)
                    self._start(pod)

    def _start(self, pod):
        (container,), disk = pod["spec"]["containers"], Path(f"disk{len(self.pods)}").absolute()
        disk.mkdir()
        variables = dict(self._secret) if container.get("envFrom") else {}

        def expanded(text):
            return re.sub(
                r"\$\$|\$\((\w+)\)", lambda at: variables.get(at[1], at[0]) if at[1] else "$", text
            )

        variables |= {own["name"]: expanded(own["value"]) for own in container["env"]}
        assert variables["CTRFLOW_NOTES"] == container["terminationMessagePath"]
        variables |= {"CTRFLOW_NOTES": str(disk / "notes"), "HOME": str(disk), "TMPDIR": str(disk)}
        variables |= {"PATH": f"{PROGRAMS}:{os.defpath}", "OMP_NUM_THREADS": "1"}
        command = [*container["command"], *map(expanded, container["args"])]
        done = subprocess.run(command, env=variables, cwd=disk, capture_output=True, text=True)
        self.logs.append(done.stderr)
        ended = {"exitCode": done.returncode, "message": (disk / "notes").read_text()}
        state = {"name": "base", "image": container["image"], "imageID": "", "ready": False}
        state |= {"restartCount": 0, "state": {"terminated": ended}}
        status = {
            "phase": "Failed" if done.returncode else "Succeeded",
            "containerStatuses": [state],
        }
        self._cluster.patch(
            f"{self._cluster.pods}/{pod['metadata']['name']}/status",
            json={"status": status},
            headers={"Content-Type": "application/merge-patch+json"},
        ).raise_for_status()


def test_pod_specs_pass_the_api_servers_strict_validation(cluster):
    from kubernetes.client import ApiClient

    from ctrflow.config.scheduling import Pod
    from ctrflow_airflow.launching import Command
    from ctrflow_airflow.pods import PodLaunch

    def post(**settings):
        launch = PodLaunch(Pod(image="ctrflow:gpu", **settings), "train_My.Model_", workers=4)
        pod = launch.operator(Command(["train", "$(TOKEN)"], {})).build_pod_request_obj()
        content = ApiClient().sanitize_for_serialization(pod)
        return cluster.post(
            f"{cluster.pods}?dryRun=All&fieldValidation=Strict", json=content
        ).json()

    Path("pod.yaml").write_text(yaml.safe_dump(TEMPLATE))
    placed = {"node_selector": {"accelerator": "h100"}, "service_account": "trainer"}
    pod = post(
        gpus_per_worker=1, cpu=8, memory="64Gi", secrets=["s3"], template="pod.yaml", **placed
    )
    spec, (container,) = pod["spec"], pod["spec"]["containers"]
    assert container["resources"]["limits"] == {"memory": "64Gi", "nvidia.com/gpu": "4"}
    assert (container["args"], container["image"]) == (["train", "$$(TOKEN)"], "ctrflow:gpu")
    assert container["envFrom"] == [{"secretRef": {"name": "s3"}}]
    assert container["volumeMounts"][0]["mountPath"] == "/dev/shm"
    assert (spec["nodeSelector"], spec["serviceAccountName"]) == tuple(placed.values())
    assert (spec["tolerations"][0]["key"], pod["metadata"]["labels"]["team"]) == (
        "nvidia.com/gpu",
        "ads",
    )
    assert post(tpus=4)["spec"]["containers"][0]["resources"]["limits"] == {"google.com/tpu": "4"}
    assert post(node_selector={"not a label": "x"})["code"] == 422


def test_every_stage_runs_as_a_pod_with_an_empty_disk(
    cluster, s3, start, free_port, monkeypatch, cli
):
    from airflow.sdk.exceptions import AirflowFailException

    from ctrflow_airflow.factory import build_dag

    port, password = free_port(), secrets.token_hex()
    Path("auth.ini").write_text(
        "[mlflow]\ndefault_permission = READ\ndatabase_uri = sqlite:///auth.db\n"
        f"admin_username = admin\nadmin_password = {password}\nauth_cache_ttl_seconds = 600\n"
    )
    start(
        *(PROGRAMS / "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"),
        *("--app-name=basic-auth", "--backend-store-uri=sqlite:///server.db"),
        port=port,
        MLFLOW_AUTH_CONFIG_PATH="auth.ini",
        MLFLOW_FLASK_SERVER_SECRET_KEY=secrets.token_hex(),
        MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
        MLFLOW_MODEL_CATALOG_URI="",
    )
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"http://127.0.0.1:{port}")
    login = {"MLFLOW_TRACKING_USERNAME": "admin", "MLFLOW_TRACKING_PASSWORD": password}
    node = Node(cluster, login | {k: v for k, v in os.environ.items() if k.startswith("AWS_")})
    write_days([1, 2, 3, 4])
    s3.put("logs", "bucket/$(AWS_ACCESS_KEY_ID)", recursive=True)
    pool = {"kubernetes": {"image": "ctrflow", "secrets": ["credentials"]}}
    config = write_config(
        name="shop",
        data=DAILY | {"train": "s3://bucket/$(AWS_ACCESS_KEY_ID)/{date}.csv"},
        models={"m": SMALL | {"pool": "gpu", "learning_rate": 0.05}},
        daily={"incremental": True, "train_days": 2, "keep_runs": 1},
        promotion={"repository": "s3://bucket/live"},
        pools={"default": pool, "gpu": pool},
        airflow={"runs": "s3://bucket/runs"},
    )
    plan = build_dag(config).get_task("plan")
    with pytest.raises(AirflowFailException, match=f"{day(8)} is not complete|has no files"):
        node.run(plan, "early", params={"date": day(9)})

    assert "failed: " in cli("rollback", config, status=1), (
        "a refusal is never taken for no champion"
    )
    for name, value in login.items():
        monkeypatch.setenv(name, value)
    ctrflow.run(config, "s3://bucket/runs/shop/first", {"daily.date": day(4)})
    dag = build_dag(config)
    for task in ("plan", "etl", "train_m", "evaluate_m", "select", "export", "promote", "tidy"):
        node.run(dag.get_task(task), "second", params={"date": day(5)})
    assert "warm start from version 1" in node.logs[1]
    champion = MlflowClient(uri, uri).get_model_version_by_alias("shop", "champion")
    assert (int(champion.version), champion.tags["ctrflow.out"]) == (
        2,
        "s3://bucket/runs/shop/second",
    )
    assert dag.get_task("promote").notes["mlflow"].endswith(champion.run_id)
    auc = MlflowClient(uri, uri).get_run(champion.run_id).data.metrics["valid_auc"]
    assert dag.get_task("promote").headline == f"Promoted: version 2, AUC {auc:.4f}. It went live."
    assert "model_version: 2" in s3.read_text("bucket/live/shop/config.pbtxt")
    assert password not in json.dumps(node.pods)
    assert cluster.get(cluster.pods).json()["items"] == []
