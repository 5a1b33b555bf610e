"""Serve a saved model over HTTP, from threads that share one predictor.

    oarlock run examples/server.py out/model --port 8000

The body of a POST is the model's inputs in NumPy's `.npy` format, one after another. So is the reply, of its outputs:

    curl --data-binary @images.npy http://127.0.0.1:8000 --output result.npy
"""

import argparse
import contextlib
import io
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from paddle import inference

LARGEST_BODY = 64 << 20


def predict(predictor, body):
    request, reply = io.BytesIO(body), io.BytesIO()
    inputs = [np.lib.format.read_array(request) for _ in predictor.get_input_names()]
    for output in predictor.run(inputs):
        np.save(reply, output.numpy())
    return reply.getvalue()


class Handler(BaseHTTPRequestHandler):
    timeout = 30

    def do_POST(self):
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or int(length) > LARGEST_BODY:
            self.send_error(HTTPStatus.BAD_REQUEST, explain=f"Give a Content-Length of at most {LARGEST_BODY}")
            return
        try:
            reply = self.server.workers.submit(predict, self.server.predictor, self.rfile.read(int(length))).result()
        except (IndexError, MemoryError, TypeError, ValueError) as error:
            self.send_error(HTTPStatus.BAD_REQUEST, explain=str(error))
            return
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_request(self, code="-", size="-"):
        """Only errors are logged."""


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, port, predictor, workers):
        super().__init__(("127.0.0.1", port), Handler)
        self.predictor = predictor
        # Each call in progress has its own intermediate results, so their number bounds the memory.
        self.workers = ThreadPoolExecutor(workers)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a prefix, either of the model's files, or its folder")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any that is free")
    parser.add_argument("--workers", type=int, default=4, help="how many requests are computed at once")
    options = parser.parse_args()
    predictor = inference.create_predictor(inference.Config(options.model))
    with Server(options.port, predictor, options.workers) as server, contextlib.suppress(KeyboardInterrupt):
        print(f"Listening on http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
