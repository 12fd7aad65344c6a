"""The guard, against servers on loopback alone."""
import contextlib
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer
from urllib.request import build_opener

import fsspec
import pytest

# It is loopback, but the guard takes it for another machine.
ELSEWHERE = '127.0.0.2'


@pytest.fixture
def serve():
    """Starts a server, and returns its address and the paths asked of it."""
    def start(host):
        asked = []

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                asked.append(self.path)
                self.send_response(200)
                self.end_headers()

        try:
            server = stack.enter_context(TCPServer((host, 0), Handler))
        except OSError:
            pytest.skip(f'{host} is not an address of this machine')
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        stack.callback(server.shutdown)
        return f'http://{host}:{server.server_address[1]}/a', asked

    with contextlib.ExitStack() as stack:
        yield start


def by_urllib(url):
    build_opener().open(url, timeout=60).close()


def by_fsspec(url):
    fsspec.filesystem('http').cat_file(url)


def by_a_subprocess(url):
    done = subprocess.run(
        [sys.executable, '-c', 'import sys, urllib.request; '
         'urllib.request.urlopen(sys.argv[1])', url],
        capture_output=True, text=True, timeout=60)
    if done.returncode:
        raise OSError(done.stderr)


@pytest.mark.parametrize('download', [by_urllib, by_fsspec, by_a_subprocess])
def test_only_this_machine_is_reached_and_no_proxy(download, serve,
                                                   monkeypatch):
    (near, asked_near), (far, asked_far) = serve('127.0.0.1'), serve(ELSEWHERE)
    monkeypatch.setenv('http_proxy', near)
    with pytest.raises(OSError) as refusal:
        download(far)
    assert 'offline' in f'{refusal.value} {refusal.value.__cause__}'
    download(near)
    assert (asked_near, asked_far) == (['/a'], [])


@pytest.fixture(scope='module')
def refusal_before_any_test():
    with pytest.raises(OSError) as refusal:
        socket.getaddrinfo(ELSEWHERE, 80, flags=socket.AI_NUMERICHOST)
    return refusal


def test_a_fixture_of_any_scope_is_offline(refusal_before_any_test):
    refusal_before_any_test.match('offline')
