"""Each router, real and simulated, in front of simulated prefill and decode workers."""

import json
import sys

import pytest

ROLES = ("prefill", "decode")


@pytest.fixture(params=["simulated", "real"])
def start_router(request, net, need):
    def start(program, *flags):
        port = net.port()
        flags = [*flags, "--host", "127.0.0.1", "--port", port]
        if request.param == "simulated":
            net.run([sys.executable, "-m", "servemake.simulator", program, *flags])
        else:
            launch = ["launch"] if program == "sglang-router" else []
            metrics = ["--prometheus-host", "127.0.0.1", "--prometheus-port", net.port()]
            net.run([need(program), *launch, *flags, *metrics])
        return f"http://127.0.0.1:{port}"

    return start


def assert_five_tokens(net, url):
    assert net.complete(url).json()["usage"]["completion_tokens"] == 5
    stream = net.stream(url)
    assert stream.count('"text"') == 5
    assert '"completion_tokens": 5' in stream


def test_sglang_router_pairs_workers_by_room(net, start_router):
    rooms, urls = net.port(), {}
    for role in ROLES:
        port = net.port()
        net.simulate(
            *("python3", "-m", "sglang.launch_server", "--served-model-name", "m", "--port", port),
            *("--disaggregation-mode", role, "--disaggregation-bootstrap-port", rooms),
        )
        urls[role] = f"http://127.0.0.1:{port}"
        net.wait(f"{urls[role]}/health")
    pools = ("--prefill", urls["prefill"], rooms, "--decode", urls["decode"])
    url = start_router("sglang-router", "--pd-disaggregation", *pools)
    net.wait(f"{url}/readiness")
    stats = net.wait(f"{url}/workers").json()["stats"]
    assert stats == {"prefill_count": 1, "decode_count": 1, "regular_count": 0}
    assert_five_tokens(net, url)
    assert net.metric(urls["prefill"], "sglang:generation_tokens_total") == 2
    assert net.metric(urls["decode"], "sglang:generation_tokens_total") == 10


@pytest.mark.parametrize("connector", ["nixl", "moriio"])
def test_vllm_router_hands_kv_to_decode(net, start_router, connector):
    discovery, urls = net.port(), {}
    extra = {"proxy_ip": "127.0.0.1", "proxy_ping_port": str(discovery)}
    for role, kv_role in zip(ROLES, ("kv_producer", "kv_consumer"), strict=True):
        port = net.port()
        config = {"kv_role": kv_role, "kv_connector_extra_config": connector == "moriio" and extra}
        net.simulate(
            "vllm", "serve", "m", "--port", port, "--kv-transfer-config", json.dumps(config)
        )
        urls[role] = f"http://127.0.0.1:{port}"
        net.wait(f"{urls[role]}/health")
    pools = {
        "nixl": ("--prefill", urls["prefill"], "--decode", urls["decode"]),
        "moriio": ("--vllm-discovery-address", f"127.0.0.1:{discovery}"),
    }[connector]
    url = start_router(
        "vllm-router", "--vllm-pd-disaggregation", "--kv-connector", connector, *pools
    )
    net.wait(f"{url}/health", lambda response: response.ok and net.complete(url).ok)
    assert_five_tokens(net, url)
    assert net.metric(urls["decode"], "external_kv_transfer") == 9
    assert net.metric(urls["decode"], "local_compute") == 0


def test_dynamo_lists_leaders_behind_nginx_and_drops_the_dead(net, tmp_path):
    etcd, frontend, public = net.port(), net.port(), net.port()
    env = {"ETCD_ENDPOINTS": f"http://127.0.0.1:{etcd}"}
    config = tmp_path / "nginx.conf"
    config.write_text(
        f"upstream a {{ server 127.0.0.1:{frontend}; }} server {{ listen {public}; }}"
    )
    net.simulate("nginx", "-c", config, "-g", "daemon off;")
    net.simulate("python3", "-m", "dynamo.frontend", f"--http-port={frontend}", **env)
    net.simulate("etcd", "--listen-client-urls", f"http://0.0.0.0:{etcd}")
    workers = [
        net.simulate("python3", "-m", *argv.split(), DYN_SYSTEM_PORT=net.port(), **env)
        for argv in (
            "dynamo.vllm --disaggregation-mode prefill",
            "dynamo.vllm --disaggregation-mode prefill --node-rank 1 --headless",
            "dynamo.vllm --disaggregation-mode decode",
        )
    ]
    url = f"http://127.0.0.1:{public}"

    def components(response):
        return sorted(one["component"] for one in response.json().get("instances", []))

    net.wait(f"{url}/health", lambda response: components(response) == ["backend", "prefill"])
    assert_five_tokens(net, url)
    workers[2].kill()
    net.wait(f"{url}/health", lambda response: components(response) == ["prefill"])
    assert net.complete(url).status_code == 503


def test_trtllm_router_reads_its_config(net, tmp_path):
    context, generation, port = net.port(), net.port(), net.port()
    for role, own in zip(ROLES, (context, generation), strict=True):
        net.simulate(
            "trtllm-llmapi-launch", "trtllm-serve", "m", "--port", own, SERVEMAKE_ROLE=role
        )
    config = tmp_path / "ser.yaml"
    config.write_text(
        f"port: {port}\ncontext_servers: {{urls: ['127.0.0.1:{context}']}}\n"
        f"generation_servers: {{urls: ['127.0.0.1:{generation}']}}"
    )
    net.simulate("trtllm-serve", "disaggregated", "--config", config)
    net.wait(f"http://127.0.0.1:{port}/health")
    assert_five_tokens(net, f"http://127.0.0.1:{port}")
