#!/usr/bin/env python3
"""A server whose true speed is known: mock-engine --host H --port P [--die-above N] [--step-from F]

A token takes STEP_MS, or the number in the file F. /version tells STEP_MS, so editing that line is
an upgrade of the engine.
"""

import argparse
import json
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

STEP_MS = 2
MOST_STREAMS = 1000


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_GET(self):
        known = self.path in ("/health", "/v1/models", "/version")
        self.reply(200 if known else 404, {"data": [{"id": "m"}], "version": f"0.{STEP_MS}"})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = body.get("prompt") or body["messages"][-1]["content"]
        count = body.get("max_tokens") or body.get("max_completion_tokens")
        usage = {"prompt_tokens": len(prompt.split()), "completion_tokens": count}
        if not body.get("stream"):
            return self.reply(200, {"choices": [choice("It is four.")], "usage": usage})
        if not self.server.slots.acquire(blocking=False):
            print("torch.OutOfMemoryError: CUDA out of memory.", flush=True)
            os._exit(1)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        start = time.monotonic()
        for number in range(1, count + 1):
            time.sleep(max(0, start + number * self.server.step_s - time.monotonic()))
            self.event(json.dumps({"choices": [choice(f" {number}")]}))
        self.server.slots.release()
        self.event(json.dumps({"choices": [], "usage": usage}))
        return self.event("[DONE]")

    def event(self, data):
        self.wfile.write(f"data: {data}\n\n".encode())

    def reply(self, status, value):
        data = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


def choice(text):
    return {"text": text, "delta": {"content": text}, "message": {"content": text}}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int)
    parser.add_argument("--die-above", type=int, default=MOST_STREAMS)
    parser.add_argument("--step-ms", type=float, default=STEP_MS)
    parser.add_argument("--step-from", type=Path)
    arguments = parser.parse_known_args()[0]
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer((arguments.host, arguments.port), Handler)
    step_ms = float(arguments.step_from.read_text()) if arguments.step_from else arguments.step_ms
    server.step_s, server.slots = step_ms / 1000, threading.Semaphore(arguments.die_above)
    server.serve_forever()


if __name__ == "__main__":
    main()
