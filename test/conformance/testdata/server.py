"""Serves /srv/www on the guest's loopback. /private wants a password, and notes who shows it on a command line."""
import base64
import functools
import glob
import http.server

TOKEN = "s3cr3t '\"$token"


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.path.startswith("/private"):
            if self.headers["Authorization"] != "Basic " + base64.b64encode(f"bot:{TOKEN}".encode()).decode():
                self.send_response(401)
                self.send_header("WWW-Authenticate", "Basic")
                self.end_headers()
                return
            with open("/run/command-lines", "ab") as seen:
                for path in glob.glob("/proc/[0-9]*/cmdline"):
                    try:
                        seen.write(open(path, "rb").read() + b"\n")
                    except OSError:
                        pass
        super().do_GET()

    def log_message(self, *_):
        pass


server = http.server.HTTPServer(("127.0.0.1", 8000), functools.partial(Handler, directory="/srv/www"))
with open("/run/server", "w") as state:
    state.write("up")
server.serve_forever()
