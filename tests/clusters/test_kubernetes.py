"""Steps as Jobs on the test bed's Kubernetes."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

import shinobi
from cluster_kit import kill_with_children, until_paused
from engines import use_cluster
from kit import changes, recipe, sh, wait_until
from reduction import data, observe, ran
from shinobi import Resources
from shinobi.config import AppConfig
from shinobi.exceptions import BackendError

TWO_STEPS = """
    import os
    from reduction import *
    image = {"image": os.environ["TESTBED_IMAGE"]}
    flag, cal = (writer(n).model_copy(update=image) for n in ("flag", "cal"))
    r = recipe().add_step("flag", flag, ms="obs.ms", n=1)
    r.add_step("cal", cal, ms=r.outputs.flag.ms, n=1)
"""
RUN = ["--backend", "kubernetes", "run", "r.py:r"]


def kubectl(*arguments, text=None):
    return subprocess.run(
        ["kubectl", *arguments], input=text, text=True, stdout=subprocess.PIPE, check=True
    ).stdout


@pytest.fixture(autouse=True)
def namespace(workspace, monkeypatch):
    use_cluster("kubernetes")
    name = f"test-{os.urandom(4).hex()}"
    kubectl("create", "namespace", name)
    monkeypatch.setenv("SHINOBI_KUBERNETES__NAMESPACE", name)
    monkeypatch.setenv("SHINOBI_KUBERNETES__POLL_SECONDS", "1")
    yield name
    kubectl("delete", "namespace", name, "--wait=false")


def objects(namespace, kinds="jobs,pods"):
    return json.loads(kubectl("-n", namespace, "get", kinds, "-ojson"))["items"]


def tool(script, **more):
    return sh(script, image=os.environ["TESTBED_IMAGE"], **more)


def in_a_pod(target, **section):
    return shinobi.run(target, backend="kubernetes", config=AppConfig(kubernetes=section))


def paused_in_cal(ninja):
    observe()
    ninja.recipe(TWO_STEPS)
    Path("pause-cal").touch()
    process = ninja.start(*RUN)
    until_paused()
    Path("pause-cal").unlink()
    return process


def test_ctrl_c_removes_the_pod_and_resume_goes_on(ninja, namespace):
    process = paused_in_cal(ninja)
    process.send_signal(signal.SIGINT)
    assert (process.wait(120), objects(namespace, "jobs"), data()) == (130, [], "raw flag1")
    ninja(*RUN, "--resume")
    assert (data(), ran()) == ("raw flag1 cal1", "flag cal cal")
    wait_until(lambda: not objects(namespace), 60)


def test_after_a_kill_the_next_command_finds_the_pod(ninja, namespace):
    process = paused_in_cal(ninja)
    kill_with_children(process.pid)
    process.wait()
    assert len(objects(namespace, "jobs")) == 1
    ninja("workspace", "reconcile")
    assert (objects(namespace, "jobs"), data()) == ([], "raw flag1")


def test_a_deleted_pod_is_tried_again_from_clean_data(ninja, namespace, monkeypatch):
    monkeypatch.setenv("SHINOBI_KUBERNETES__RETRIES__PREEMPTION", "1")
    process = paused_in_cal(ninja)
    (pod,) = (
        p["metadata"]["name"]
        for p in objects(namespace, "pods")
        if p["metadata"]["name"].startswith("cal")
    )
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    url = f"/api/v1/namespaces/{namespace}/pods/{pod}/eviction"
    # With the usual pause between queries, the pod is gone before the run asks.
    process.send_signal(signal.SIGSTOP)
    kubectl("create", "--raw", url, "-f", "-", text=json.dumps(eviction))
    wait_until(lambda: pod not in json.dumps(objects(namespace, "pods")), 90)
    process.send_signal(signal.SIGCONT)
    assert "step 'cal' is tried again" in process.communicate(timeout=180)[0]
    assert (process.returncode, data()) == (0, "raw flag1 cal1")


def test_a_pod_that_is_removed_once_it_has_succeeded_counts(ninja, namespace):
    script = "touch paused; until [ -e go ]; do sleep 0.1; done"
    ninja.recipe(f"r = sh({script!r}, image={os.environ['TESTBED_IMAGE']!r})")
    process = ninja.start(*RUN)
    until_paused()
    process.send_signal(signal.SIGSTOP)
    Path("go").touch()
    kubectl("-n", namespace, "wait", "--for=condition=complete", "jobs", "--all", "--timeout=90s")
    kubectl("-n", namespace, "delete", "pods", "--all")
    process.send_signal(signal.SIGCONT)
    assert (process.wait(30), objects(namespace, "jobs")) == (0, [])


def test_the_settings_reach_the_pod_and_the_data_comes_by_a_claim(ninja, namespace, tmp_path):
    size = {"accessModes": ["ReadWriteMany"], "storageClassName": namespace}
    volume = {"hostPath": {"path": str(tmp_path.parent)}, "capacity": {"storage": "1Gi"}, **size}
    claim = {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": namespace, **size}
    for kind, spec in (("PersistentVolume", volume), ("PersistentVolumeClaim", claim)):
        manifest = {"apiVersion": "v1", "kind": kind, "metadata": {"name": namespace}, "spec": spec}
        kubectl("-n", namespace, "create", "-f", "-", text=json.dumps(manifest))
    kubectl("-n", namespace, "create", "serviceaccount", "reducer")
    Path("site.yml").write_text(f"""
kubernetes:
  context: testbed
  service_account: reducer
  node_selector: {{kubernetes.io/hostname: node1}}
  pull_secrets: [login]
  user: 1234
  claims: {{{tmp_path}: {namespace}/{tmp_path.name}}}
""")
    for path in (tmp_path, Path()):
        path.chmod(0o777)
    ninja.recipe(f"""
        script = "touch made; echo early; until [ -e go ]; do sleep 0.1; done"
        r = sh(script, name="A long_name " * 9, image={os.environ["TESTBED_IMAGE"]!r},
               env={{"TOKEN": "s3cret"}}, resources=Resources(cpus=0.25, memory="64MiB"))
    """)
    process = ninja.start("--config", "site.yml", *RUN)
    assert any(line.endswith("] early\n") for line in process.stdout)
    (job,) = objects(namespace, "jobs")
    Path("go").touch()
    assert (process.wait(120), os.stat("made").st_uid) == (0, 1234)
    pod = job["spec"]["template"]["spec"]
    assert (pod["serviceAccountName"], pod["imagePullSecrets"]) == ("reducer", [{"name": "login"}])
    assert [each["persistentVolumeClaim"] for each in pod["volumes"]] == [{"claimName": namespace}]
    wanted = {"cpu": "250m", "memory": str(64 << 20)}
    assert pod["containers"][0]["resources"] == {"requests": wanted, "limits": wanted}
    assert ("s3cret" in json.dumps(job), len(job["metadata"]["name"])) == (False, 63)
    kubectl("delete", "persistentvolume", namespace, "--wait=false")


@pytest.mark.parametrize(
    ("resources", "section", "message"),
    [
        (Resources(cpus=500), {}, "Unschedulable.*Insufficient cpu"),
        (Resources(gpus=1), {}, "Insufficient nvidia.com/gpu"),
        (None, {"node_selector": {"disk": "fast"}}, "node affinity/selector"),
        (None, {"service_account": "nobody"}, 'serviceaccount "nobody" not found'),
        (None, {"node_selector": {"not a key": "x"}}, "refused its Job.*not a key"),
        (None, {"claims": {"/elsewhere": "data"}}, "is on none of kubernetes.claims"),
        (None, {"context": "absent"}, "knows no cluster"),
    ],
)
def test_a_pod_that_cannot_start_fails_the_step_with_the_reason(
    namespace, resources, section, message
):
    with pytest.raises(BackendError, match=message):
        in_a_pod(tool("touch ran", resources=resources), pending_seconds=5, **section)
    assert (objects(namespace, "jobs"), ran()) == ([], "")


def test_an_image_that_cannot_be_pulled_fails_the_step_and_rolls_nothing(namespace):
    observe()
    cab = changes("echo x >> $1/data").model_copy(
        update={"image": f"localhost/absent@sha256:{'0' * 64}"}
    )
    with pytest.raises(
        BackendError, match=r"localhost/absent.*can't start: (ImagePullBackOff|ErrImagePull)"
    ):
        in_a_pod(recipe().add_step("cal", cab, ms="obs.ms"))
    assert (objects(namespace, "jobs"), data()) == ([], "raw")


def test_a_pods_cpu_time_is_recorded(ninja):
    in_a_pod(tool("i=0; while [ $i -lt 300000 ]; do i=$((i+1)); done"))
    assert json.loads(ninja("show", "tool", "--json"))["used"]["cpu_seconds"] > 0.05


@pytest.mark.parametrize("code", [0, 3])
def test_a_step_does_not_wait_for_a_sidecar(namespace, tmp_path, monkeypatch, code):
    sidecar = {"name": "mesh", "image": os.environ["TESTBED_IMAGE"], "command": ["sleep", "900"]}
    inject = f"""sed 's|"containers": .|&{json.dumps(sidecar)}, |' | tee {tmp_path}/sent"""
    real = f'{shutil.which("kubectl")} "$@"'
    wrapper = tmp_path / "kubectl"
    wrapper.write_text(
        f'#!/bin/sh\ncase "$*" in *" create "*) {inject} | {real};; *) {real};; esac\n'
    )
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert in_a_pod(tool(f"exit {code}")).returncode == code
    assert ('"mesh"' in (tmp_path / "sent").read_text(), objects(namespace, "jobs")) == (True, [])


def test_a_quota_on_jobs_is_waited_for(namespace, capfd):
    kubectl("-n", namespace, "create", "quota", "few", "--hard=count/jobs.batch=1")
    wait_until(lambda: objects(namespace, "quota")[0]["status"].get("used"), 120)
    r = recipe().add_step("each", tool('echo "$1"', inputs={"n": "int"}), n=[0, 1, 2], scatter="n")
    assert in_a_pod(r, poll_seconds=1).stdout.split() == ["0", "1", "2"]
    assert capfd.readouterr().err.count("waiting for room") == 1
