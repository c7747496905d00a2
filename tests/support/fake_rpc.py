"""A Stellar RPC server on loopback, with the range checks and messages of the real one, and faults to order."""

import base64
import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from headerlast.stream.networks import PASSPHRASES


class FakeRpc(ThreadingHTTPServer):
    """Each `getLedgers` call takes the next of `faults`: an HTTP status, "stall", "cut", "html", "queue", an
    error's (code, message), or None.

    With `redirect`, a status and a URL, it sends every request for its root there. With `max_bytes`, it stands behind
    a proxy that answers 502 in place of a larger reply.
    """

    redirect = max_bytes = None

    def __init__(self, lcms, network="standalone", faults=(), max_limit=200):
        super().__init__(("127.0.0.1", 0), Handler)
        self.lcms, self.network, self.faults, self.max_limit = dict(lcms), network, list(faults), max_limit
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pages = []  # the time and parameters of each getLedgers call
        self.headers = []  # those of each request

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):  # a client may go at any time
            super().handle_error(request, address)

    def answer(self, method, params, path):
        lcms = self.lcms
        oldest, latest = min(lcms), max(lcms)
        if "revoked" in path:
            return {"error": {"code": -32600, "message": f"the key in {path} is revoked"}}
        if method == "getNetwork":
            return {"result": {"passphrase": PASSPHRASES[self.network], "protocolVersion": 26}}
        if method == "getLatestLedger":
            return {"result": {"id": "0" * 64, "protocolVersion": 26, "sequence": latest}}
        cursor, limit = params["pagination"].get("cursor"), params["pagination"]["limit"]
        assert not (cursor and params.get("startLedger"))
        first = int(cursor) + 1 if cursor else params["startLedger"]
        if not oldest <= first <= latest:
            what = f"cursor ('{cursor}')" if cursor else f"start ledger ({first})"
            message = f"{what} must be between the oldest ledger: {oldest}"
            message += f" and the latest ledger: {latest} for this rpc instance"
            return {"error": {"code": -32602 if cursor else -32600, "message": message}}
        if limit > self.max_limit:
            return {"error": {"code": -32600, "message": f"limit must not exceed {self.max_limit}"}}
        sent = range(first, min(first + limit, latest + 1))
        ledgers = [
            {"sequence": sequence, "metadataXdr": base64.b64encode(lcms[sequence]).decode()} for sequence in sent
        ]
        return {
            "result": {
                "ledgers": ledgers,
                "latestLedger": latest,
                "oldestLedger": oldest,
                "cursor": str(sent[-1]),
            }
        }


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_POST(self):
        server, fault = self.server, None
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        server.headers.append(self.headers)
        if server.redirect and self.path == "/":
            self.send_response(server.redirect[0])
            self.send_header("Location", server.redirect[1])
            self.end_headers()
            return
        if request["method"] == "getLedgers":
            server.pages.append((time.monotonic(), request["params"]))
            fault = server.faults.pop(0) if server.faults else None
        if fault == "stall":
            self.rfile.read(1)  # until the client gives up
            return
        reply = {"jsonrpc": "2.0", "id": request["id"]} | server.answer(
            request["method"], request.get("params"), self.path
        )
        if fault == "queue":
            fault = -32098, "rpc queue for getLedgers surpassed queue limit of 1000 requests"
        if isinstance(fault, tuple):
            reply = {"jsonrpc": "2.0", "id": request["id"], "error": {"code": fault[0], "message": fault[1]}}
        body = b"<html>busy</html>" if fault == "html" else json.dumps(reply).encode()
        if server.max_bytes and len(body) > server.max_bytes:
            fault = 502
        self.send_response(fault if isinstance(fault, int) else 200)
        if fault == 429:
            self.send_header("Retry-After", "1")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if not isinstance(fault, int):
            self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)
