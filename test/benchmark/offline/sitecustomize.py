"""Keeps a process of the tests from reaching any other machine."""
import os
import socket
import sys

THIS_MACHINE = {None, '', 'localhost', '127.0.0.1', '::1', '0.0.0.0', '::',
                socket.gethostname()}


def refuse_other_hosts(event, arguments):
    if event in ('socket.getaddrinfo', 'socket.gethostbyname'):
        host = arguments[0]
    elif event == 'socket.connect' and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in THIS_MACHINE:
        raise OSError(f'the tests run offline, and may not reach {host}')


# Unlike a patch, it sees every client: aiohttp looks no numeric address up.
sys.addaudithook(refuse_other_hosts)
# A proxy on this machine would otherwise pass a download on.
os.environ['no_proxy'] = '*'
