"""A small checkout in InferenceX's layout, whose script starts the simulator."""

import sys

MASTER = """\
toy-fp8-h100-vllm:
  image: example/engine:v1
  model: org/Toy
  model-prefix: toy
  runner: cluster:h100-lab
  precision: fp8
  framework: vllm
  multinode: false
  scenarios:
    fixed-seq-len:
    - isl: 40
      osl: 10
      search-space:
      - {tp: 2, ep: 2, conc-start: 2, conc-end: 4}
"""
SCRIPT = "benchmarks/single_node/fixed_seq_len/toy_fp8_h100.sh"
FILES = {
    "configs/master.yaml": MASTER,
    SCRIPT: """\
source "$(dirname "$0")/../../benchmark_lib.sh"
[[ $TP/$EP_SIZE/$MAX_MODEL_LEN/$DP_ATTENTION == 2/2/306/false && -d $MODEL ]] || exit 3
$PYTHON -m servemake.simulator vllm serve toy --host 127.0.0.1 --port "$PORT" >server.log 2>&1 &
run_benchmark_serving
""",
    "benchmarks/benchmark_lib.sh": f"""\
PYTHON={sys.executable}
run_benchmark_serving() {{ $PYTHON "$(pwd)/utils/bench_serving/benchmark_serving.py"; }}
""",
    "utils/bench_serving/benchmark_serving.py": """\
import json, os, time, urllib.request
env, count = os.environ, 3 * int(os.environ["CONC"])
def ask():
    body = json.dumps({"prompt": "a " * int(env["ISL"]), "max_tokens": int(env["OSL"])}).encode()
    url = f"http://127.0.0.1:{env['PORT']}/v1/completions"
    return json.load(urllib.request.urlopen(url, body))["usage"]["completion_tokens"]
for _ in range(600):
    try:
        ask()
        break
    except OSError:
        time.sleep(0.1)
started = time.time()
tokens, duration = sum(ask() for _ in range(count)), time.time() - started
result = dict(num_prompts=count, completed=count, duration=duration, total_output_tokens=tokens)
result |= dict(total_input_tokens=count * int(env["ISL"]), output_throughput=tokens / duration)
result |= {"max_concurrency": int(env["CONC"]), "p99.9_ttft_ms": 9}
json.dump(result, open(env["RESULT_FILENAME"] + ".json", "w"))
""",
}


def write_checkout(root):
    for name, text in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root / "configs/master.yaml"
