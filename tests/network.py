"""A loopback TCP proxy that simulates a tunnel or a slow link."""

import math
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress


class _Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True
    upload_rate = math.inf
    """Bytes per second from a client to the server."""
    upload_limit = math.inf
    """Bytes after which a client is disconnected."""
    connection_count = 0

    @property
    def port(self):
        return self.server_address[1]

    def finish_request(self, client, _):
        self.connection_count += 1
        with socket.create_connection(("127.0.0.1", self.target_port)) as server:
            download = threading.Thread(target=self._copy, args=(server, client, False))
            download.start()
            self._copy(client, server, True)
            download.join()

    def _copy(self, source, destination, is_upload):
        byte_count = 0
        with suppress(OSError):
            destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while chunk := source.recv(8192):
                if is_upload:
                    time.sleep(len(chunk) / self.upload_rate)
                    if (byte_count := byte_count + len(chunk)) > self.upload_limit:
                        break
                destination.sendall(chunk)
        for endpoint in (source, destination):
            with suppress(OSError):
                endpoint.shutdown(socket.SHUT_RDWR)


@contextmanager
def forward_port(target_port):
    with _Proxy(("127.0.0.1", 0), None) as proxy:
        proxy.target_port = target_port
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
