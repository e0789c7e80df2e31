"""A service that makes its generators and its connection at the first request. See docs/audit.md."""
import http.server
import random
import secrets
import signal
import socket
import tempfile

import psycopg2

rng = connection = None


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        global rng, connection
        import numpy

        rng = rng or numpy.random.default_rng()
        connection = connection or psycopg2.connect("dbname=postgres")
        with connection, connection.cursor() as cursor, tempfile.NamedTemporaryFile() as file:
            cursor.execute("select random(), gen_random_uuid()")
            values = [rng.random(), numpy.random.random(), random.random(), file.name, secrets.token_hex(32), *cursor.fetchone()]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(" ".join(map(str, values)).encode() + b"\n")


def renew(*_):
    global rng, connection
    random.seed()
    tempfile._get_candidate_names().rng.seed()
    if rng:
        import numpy

        numpy.random.seed()
        rng = numpy.random.default_rng()
    connection = None
    socket.gethostname()  # HTTPServer has looked up its name.


signal.signal(signal.SIGUSR1, renew)
http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
