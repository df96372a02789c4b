"""Every lesson from a prefetched folder, against a Hub that answers 503 and counts requests.

`python -m benchmarks.offline` also prints the table of `benchmarks.lessons`.
"""

import os
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks import lessons
from benchmarks.common import report

requests: list[str] = []


class Unavailable(BaseHTTPRequestHandler):
    def refuse(self) -> None:
        requests.append(self.path)
        self.send_error(503)

    do_GET = do_HEAD = do_POST = refuse


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Unavailable)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as empty_home:
        os.environ["BATCHLAB_DATA"] = "sample"
        subprocess.run([sys.executable, "-m", "batchlab", "prefetch", folder], check=True)
        hub = f"http://127.0.0.1:{server.server_port}"
        os.environ.update(BATCHLAB_OFFLINE=folder, HF_HOME=empty_home, HF_ENDPOINT=hub)
        lessons.run(*sys.argv[1:])
    report("Requests to the Hub", str(len(requests)), "0", not requests)
