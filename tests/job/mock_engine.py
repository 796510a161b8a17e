"""A server that plays a script: mock_engine.py HOST PORT JSON.

The script maps a moment to its steps. A moment is "start", or a request: "probe:N" counts those
that do not stream, and "request:N" those of the load.
"""

import json
import os
import subprocess
import sys
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HOST, PORT, SCRIPT = sys.argv[1], int(sys.argv[2]), json.loads(sys.argv[3])
counts, until = Counter(), Counter()


def play(moment):
    for verb, value in SCRIPT.get(moment, ()):
        if verb == "log":
            print(value, flush=True)
        elif verb == "sleep":
            time.sleep(value)
        elif verb == "burn":
            end = time.monotonic() + value
            while time.monotonic() < end:
                pass
        elif verb == "compile":  # in short-lived children, as nvcc does
            end = time.monotonic() + value
            while time.monotonic() < end:
                subprocess.run(["bash", "-c", "for ((i = 0; i < 20000; i++)); do :; done"])
        elif verb == "write":
            Path(value[0]).write_text(value[1].replace("PID", str(os.getpid())))
        elif verb == "exit":
            os._exit(value)
        else:  # a state that lasts for some seconds
            until[verb] = time.monotonic() + value


def is_in(state):
    return time.monotonic() < until[state]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        counts[self.path] += 1
        if self.path == "/health" and is_in("fail_once"):
            until["fail_once"] = 0
            self.reply(503, "busy")
        elif self.path == "/health":
            self.reply(503 if is_in("unhealthy") else 200, "")
        elif self.path == "/workers":
            worker = {"worker_type": "regular", "is_healthy": not is_in("dropped")}
            self.reply(200, {"workers": [worker] * 2})
        elif self.path == "/v1/models":
            self.reply(200, {"data": [{"id": "m", "owned_by": SCRIPT.get("owner")}]})
        elif self.path == "/metrics" and "works" in SCRIPT:
            self.reply(200, f"sglang:num_requests_total {counts[self.path] * SCRIPT['works']}\n")
        else:
            print(f"no {self.path}", flush=True)
            self.reply(404, "Not Found")

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.endswith("_profile"):
            print(f"{self.path} after {counts['request']} requests", flush=True)
            (folder := Path(SCRIPT["traces"])).mkdir(exist_ok=True)
            (folder / "trace.json").write_text("{}")
            return self.reply(200, {})
        if self.path not in SCRIPT.get("paths", [self.path]):
            return self.reply(404, "Not Found")
        if unknown := body.keys() & SCRIPT.get("unknown_fields", []):
            return self.reply(422, f"Unexpected fields in the request: {unknown}")
        if SCRIPT.get("name", body["model"]) != body["model"]:
            return self.reply(400, f"The model {body['model']} does not exist.")
        kind = "probe" if not body.get("stream") else "request" * (body["max_tokens"] > 1)
        with lock:  # one step at a time, as in an engine
            counts[kind] += 1
            play(f"{kind}:{counts[kind]}")
        if is_in("refusing"):
            return self.reply(503, "Not ready")
        text = body.get("prompt") or body["messages"][0]["content"]
        usage = {"prompt_tokens": len(text.split()), "completion_tokens": body["max_tokens"]}
        if kind == "probe":
            return self.reply(200, {"choices": [{"text": "13"}], "usage": usage})
        events = [{"choices": [{"text": " ok"}]}] * body["max_tokens"] + [{"usage": usage}]
        if len(text.split()) > SCRIPT.get("longest", 1e9) or is_in("erring"):
            events = [{"error": SCRIPT.get("error", "failed")}]
        time.sleep(SCRIPT.get("latency", 0.1))
        return self.reply(200, "".join(f"data: {json.dumps(e)}\n\n" for e in events) + DONE)

    def reply(self, status, content):
        self.send_response(status)
        self.end_headers()
        self.wfile.write((content if isinstance(content, str) else json.dumps(content)).encode())

    def log_message(self, *_):
        pass


DONE = "data: [DONE]\n\n"
lock = threading.Lock()
play("start")
ThreadingHTTPServer.request_queue_size = 64
ThreadingHTTPServer((HOST, PORT), Handler).serve_forever()
