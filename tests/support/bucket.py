"""A stand-in for Google Cloud Storage on 127.0.0.1: the part of its JSON API that clients use.

The fixture `bucket` points every client of this process at the
stand-in, and keeps them from looking for credentials. Subprocesses inherit that, or take it from
`bucket.environment`.
"""

import base64
import dataclasses
import functools
import hashlib
import itertools
import json
import re
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import google_crc32c

_ROUTE = re.compile(r"(?:/upload|/download)?(?:/storage/v1)?/b/([^/]+)(/o)?(?:/(.*))?")
_TIME = "2025-01-01T00:00:00.000Z"


@dataclasses.dataclass
class Blob:
    data: bytes
    generation: int


class Refusal(Exception):
    """An HTTP status other than success."""


class Server(ThreadingHTTPServer):
    """Holds the objects of any number of buckets, by the bucket's name and their own."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.buckets, self.uploads = {}, {}
        self.lock, self.generations = threading.Lock(), itertools.count(1)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], ConnectionError):  # tests kill their clients
            super().handle_error(request, client_address)


class Bucket:
    """`url` is its gs:// path, and `objects` holds a `Blob` for each name."""

    def __init__(self, server):
        name = f"test-{uuid.uuid4().hex[:8]}"  # clients cache their listings
        self.url, self._server = f"gs://{name}", server
        self.objects = server.buckets[name] = {}
        self.environment = {
            "STORAGE_EMULATOR_HOST": server.address,  # gcsfs and google-cloud-storage
            "CLOUD_STORAGE_EMULATOR_ENDPOINT": server.address,  # ArrayRecord and TensorFlow
            "TENSORSTORE_GCS_HTTP_URL": server.address,
            "TENSORSTORE_GCS_HTTP_VERSION": "1.1",
            "TENSORSTORE_GCS_BACKEND": "gcs",  # not gRPC
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # likewise
            "EPATH_USE_TF": "false",
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",  # TensorStore's
            # google-auth stops at this missing file, so clients without an emulator never start.
            "GOOGLE_APPLICATION_CREDENTIALS": "/nonexistent/credentials.json",
            "NO_GCE_CHECK": "true",
            **dict.fromkeys(
                ("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"),
                server.address.removeprefix("http://"),
            ),
            **dict.fromkeys(("no_proxy", "NO_PROXY"), "127.0.0.1,localhost"),
        }

    def upload(self, folder, prefix):
        """Copies a local folder in, and returns its gs:// path."""
        for path in filter(lambda x: x.is_file(), folder.rglob("*")):
            blob = Blob(path.read_bytes(), next(self._server.generations))
            self.objects[f"{prefix}/{path.relative_to(folder).as_posix()}"] = blob
        return f"{self.url}/{prefix}"


@functools.cache
def server():
    """It lives as long as the process, since some clients write at exit."""
    return Server()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def answer(self):
        url = urlsplit(self.path)
        self.query, length = dict(parse_qsl(url.query)), int(self.headers["Content-Length"] or 0)
        self.body = self.rfile.read(length)
        if len(self.body) < length:
            raise ConnectionError("half an upload stores nothing")
        try:
            with self.server.lock:
                status, body, headers = self.route(url.path)
        except Refusal as refusal:
            (status,), headers = refusal.args, {}
            body = {"error": {"code": status, "message": self.responses[status][0]}}
        if status in (204, 304):
            body = b""
        elif isinstance(body, dict):
            body, headers = json.dumps(body).encode(), {"Content-Type": "application/json"}
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def route(self, path):
        if not (match := _ROUTE.fullmatch(path)) or match[1] not in self.server.buckets:
            raise Refusal(404)
        self.bucket, self.objects = match[1], self.server.buckets[match[1]]
        name, _, action = (match[3] or "").partition("/")
        if not match[2]:
            return 200, {"kind": "storage#bucket", "name": self.bucket}, {}
        if not name:
            return self.listing() if self.command == "GET" else self.upload()
        if action:
            return self.copy(unquote(name), action)
        if self.command == "DELETE":
            self.find(unquote(name))
            del self.objects[unquote(name)]
            return 204, b"", {}
        return self.read(unquote(name))

    def check(self, name, query):
        generation = str(self.objects[name].generation if name in self.objects else 0)
        if query.get("ifGenerationMatch", generation) != generation:
            raise Refusal(412)
        if query.get("ifGenerationNotMatch") == generation:
            raise Refusal(304 if self.command == "GET" else 412)

    def find(self, name, *, conditional=True):
        blob = self.objects.get(name)
        if not blob or int(self.query.get("generation", blob.generation)) != blob.generation:
            raise Refusal(404)
        if conditional:
            self.check(name, self.query)
        return blob

    def describe(self, name):
        blob = self.objects[name]
        return {
            **{"kind": "storage#object", "bucket": self.bucket, "name": name},
            **{"size": str(len(blob.data)), "timeCreated": _TIME, "updated": _TIME},
            **{"generation": str(blob.generation), "metageneration": "1"},
        }

    def listing(self):
        prefix, delimiter = self.query.get("prefix", ""), self.query.get("delimiter")
        start, end = self.query.get("startOffset", ""), self.query.get("endOffset")
        entries = set()
        for name in self.objects:
            if name.startswith(prefix) and start <= name and not (end and name >= end):
                cut = name.find(delimiter, len(prefix)) + 1 if delimiter else 0
                entries.add((name[:cut], True) if cut else (name, False))
        rest = sorted(x for x in entries if x[0] > self.query.get("pageToken", ""))
        page = rest[: min(int(self.query.get("maxResults", 1000)), 1000)]
        found = {
            "kind": "storage#objects",
            "items": [self.describe(name) for name, is_folder in page if not is_folder],
            "prefixes": [name for name, is_folder in page if is_folder],
            "nextPageToken": page[-1][0] if len(page) < len(rest) else None,
        }
        return 200, {key: value for key, value in found.items() if value}, {}

    def read(self, name):
        blob = self.find(name)
        if self.query.get("alt") != "media":
            return 200, self.describe(name), {}
        size = len(blob.data)
        headers = {"x-goog-generation": blob.generation, "x-goog-stored-content-length": size}
        if not self.headers["Range"]:
            return 200, blob.data, headers
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        start = int(first) if first else max(size - int(last), 0)
        stop = min(int(last) + 1, size) if first and last else size
        if start >= size:
            raise Refusal(416)
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
        return 206, blob.data[start:stop], headers

    def store(self, name, data, query):
        self.check(name, query)
        self.objects[name] = Blob(bytes(data), next(self.server.generations))
        checksums = {
            "md5Hash": hashlib.md5(data).digest(),
            "crc32c": google_crc32c.Checksum(bytes(data)).digest(),
        }
        return self.describe(name) | {k: base64.b64encode(x).decode() for k, x in checksums.items()}

    def upload(self):
        if "upload_id" in self.query:
            return self.resume(self.query["upload_id"])
        kind, data, metadata = self.query["uploadType"], self.body, b"{}"
        if kind == "multipart":
            metadata, data = _parts(self.body)
        elif kind == "resumable":
            metadata = self.body or metadata
        name = self.query.get("name") or json.loads(metadata)["name"]
        if kind != "resumable":
            return 200, self.store(name, data, self.query), {}
        self.server.uploads[key := uuid.uuid4().hex] = name, bytearray(), self.query
        place = f"{self.server.address}/upload/storage/v1/b/{self.bucket}/o?upload_id={key}"
        return 200, b"", {"Location": place}

    def resume(self, key):
        if key not in self.server.uploads:
            raise Refusal(404)
        name, data, query = self.server.uploads[key]
        if self.command == "DELETE":
            del self.server.uploads[key]
            return 499, b"", {}
        span, total = self.headers["Content-Range"].removeprefix("bytes ").split("/")
        if span != "*":
            data[int(span.split("-")[0]) :] = self.body
        if total == "*" or len(data) < int(total):
            return 308, b"", {"Range": f"bytes=0-{len(data) - 1}"} if data else {}
        del self.server.uploads[key]
        return 200, self.store(name, data, query), {}

    def copy(self, name, action):
        verb, target = action.split("/")[0], unquote(action.split("/")[-1])
        if verb == "compose":
            parts = [
                self.find(x["name"], conditional=False)
                for x in json.loads(self.body)["sourceObjects"]
            ]
            return 200, self.store(name, b"".join(x.data for x in parts), self.query), {}
        stored = self.store(target, self.find(name, conditional=False).data, self.query)
        if verb == "moveTo":
            del self.objects[name]
        sizes = dict.fromkeys(("totalBytesRewritten", "objectSize"), stored["size"])
        return (
            200,
            {"done": True, "resource": stored, **sizes} if verb == "rewriteTo" else stored,
            {},
        )


def _parts(body):
    """The metadata and the data of a multipart upload. gcsfs ends its lines without a return."""
    boundary, newline = re.match(rb"\s*(--\S+)(\r?\n)", body).groups()
    parts = body.split(boundary)[1:3]
    return [part.split(2 * newline, 1)[1].removesuffix(newline) for part in parts]
