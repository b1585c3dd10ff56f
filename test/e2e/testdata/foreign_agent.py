"""An image's own agent, with only the three documented routes. The word in /run/fault makes it misbehave."""
import json
import pathlib
import socket
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEYS = ("state", "phase", "message", "ready_name", "updated_at", "error")


def read(path):
    path = pathlib.Path(path)
    return path.read_text().strip() if path.exists() else ""


def note(name, line):
    with open("/run/" + name, "a") as log:
        print(line, file=log)


def readiness():
    values = {key: read("/var/lib/grain/readiness/" + key) for key in KEYS}
    return {key: value for key, value in values.items() if value} if values["state"] else {}


def health():
    reply = {
        "hostname": socket.gethostname(),
        "agent_version": "foreign",
        "agent_uptime_sec": 1,
        "userdata_ran": pathlib.Path("/var/lib/grain/userdata-ran").exists(),
    }
    report = readiness()
    return {**reply, "readiness": report} if report else reply


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.reply(200 if self.path == "/health" else 404)

    def do_GET(self):
        note("requests", self.path)
        fault = read("/run/fault")
        if fault:
            getattr(self, fault)()
        elif self.path == "/health":
            self.reply(200, health())
        elif self.path == "/readiness":
            self.reply(200, readiness())
        else:
            self.reply(404)

    def reply(self, code, body=None, **headers):
        self.send_response(code)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if body is not None:
            self.wfile.write(json.dumps(body).encode())

    def endless(self):
        self.reply(200)
        sent = 0
        try:
            while True:
                sent += self.wfile.write(b" " * 65536)
        except OSError:
            note("sent", sent)

    def redirect(self):
        self.reply(302, Location="/elsewhere")

    def huge(self):
        self.reply(200, {"readiness": {"state": "ready", "message": "x" * (2 << 20)}})

    def garbage(self):
        self.reply(200, "ready")

    def stall(self):
        self.reply(200)
        self.rfile.read()
        note("abandoned", self.path)


ThreadingHTTPServer(("", 7475), Handler).serve_forever()
