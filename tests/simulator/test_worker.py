import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families


def start(net, *argv, fault="", **env):
    port = net.port()
    process = net.simulate(*argv, "--port", port, SERVEMAKE_SIM_FAULT=fault, **env)
    url = f"http://{env.get('SERVEMAKE_NODE_IP', '127.0.0.1')}:{port}"
    net.wait(f"{url}/health")
    return process, url


def test_a_token_is_a_word(net):
    _, url = start(net)
    body = {"messages": [{"role": "user", "content": "one two\nthree"}], "max_tokens": 7}
    reply = requests.post(f"{url}/v1/chat/completions", json=body).json()
    assert len(reply["choices"][0]["message"]["content"].split()) == 7
    assert reply["usage"] == {"prompt_tokens": 3, "completion_tokens": 7, "total_tokens": 10}
    assert net.complete(url, prompt=[5, 6]).json()["usage"]["prompt_tokens"] == 2
    assert requests.get(f"{url}/v1/models").json()["data"][0]["owned_by"] == "servemake-simulator"
    families = text_string_to_metric_families(requests.get(f"{url}/metrics").text)
    totals = {family.name: family.samples[0].value for family in families}
    assert totals["vllm:generation_tokens"] == 12


def test_it_listens_on_its_node_only(net):
    _, url = start(net, "vllm", "serve", "m", "--host", "0.0.0.0", SERVEMAKE_NODE_IP="127.0.0.9")
    with pytest.raises(requests.ConnectionError):
        requests.get(url.replace("127.0.0.9", "127.0.0.1"))


def test_requests_beyond_the_context_are_refused(net):
    _, url = start(net, "vllm", "serve", "m", "--max-model-len", "8")
    assert net.complete(url).ok
    assert net.complete(url, max_tokens=6).status_code == 400


@pytest.mark.parametrize(
    ("fault", "line"),
    [
        ("die-at-start", "initialization failed"),
        ("port-in-use", "Address already in use"),
        ("typo", "must be NAME or NAME:N"),
    ],
)
def test_faults_at_start(net, fault, line):
    process = net.simulate("--port", net.port(), SERVEMAKE_SIM_FAULT=fault)
    assert process.wait(20) != 0
    assert line in net.log(process)


def test_a_port_that_is_really_taken_is_named(net):
    _, url = start(net)
    second = net.simulate("--port", url.rpartition(":")[2])
    assert second.wait(20) == 1
    assert "Address already in use" in net.log(second)


def test_a_fault_can_spare_other_workers(net):
    env = {"SERVEMAKE_SIM_FAULT_WORKER": 1, "SERVEMAKE_WORKER_INDEX": 0}
    assert net.complete(start(net, fault="die-at-start", **env)[1]).ok


def test_die_after(net):
    process, url = start(net, fault="die-after:1")
    assert net.complete(url).ok
    with pytest.raises(requests.ConnectionError):
        net.complete(url)
    assert process.wait(20) == 1


def test_out_of_memory_needs_concurrency(net):
    process, url = start(net, fault="oom-above:1")
    assert net.complete(url).ok
    with ThreadPoolExecutor() as pool:
        for _ in range(2):
            pool.submit(net.complete, url, max_tokens=2000)
    assert process.wait(20) == 1
    assert "torch.OutOfMemoryError" in net.log(process)


def test_no_tokens_and_garbage_look_like_success(net):
    assert '"completion_tokens": 0' in net.stream(start(net, fault="no-tokens")[1])
    assert "!!!!" in net.complete(start(net, fault="garbage")[1]).text


def test_slow_load_shows_progress(net):
    process, _ = start(net, fault="slow-load:1")
    assert "100% Completed" in net.log(process)


def test_ignore_sigterm(net):
    process, _ = start(net, fault="ignore-sigterm")
    process.terminate()
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.3)


def test_a_failed_kv_transfer_arrives_as_an_event(net):
    _, prefill = start(net, SERVEMAKE_ROLE="prefill")
    _, decode = start(net, SERVEMAKE_ROLE="decode", fault="kv-transfer")
    params = net.complete(prefill, kv_transfer_params={"do_remote_decode": True}).json()
    reply = net.complete(decode, stream=True, kv_transfer_params=params["kv_transfer_params"])
    assert reply.ok
    assert "NIXL transfer failure" in reply.text
