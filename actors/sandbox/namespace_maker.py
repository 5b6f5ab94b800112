"""Makes network namespaces for the daemon, which has threads, and so can enter no user namespace itself.

A script of its own that lives as long as the daemon. Each request is one packet on the descriptor named in its first
argument, and each reply is an error's text, or "+" with descriptors.

A trial's default route leads to an outer namespace, in which every address is local and the daemon listens. With
those listeners in the trial's own namespace, it could not serve on ports 80 and 443 itself.
"""

import ctypes
import marshal
import os
import signal
import socket
import struct
import subprocess
import sys
from contextlib import ExitStack, suppress

CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
# From linux/rtnetlink.h, linux/if_link.h and linux/veth.h.
RTM_NEWLINK, RTM_NEWADDR, RTM_NEWROUTE, REQUEST_WITH_ACK, CREATE = 16, 20, 24, 0x5, 0x400
IFLA_IFNAME, IFLA_LINKINFO, IFLA_NET_NS_FD, IFLA_INFO_KIND, IFLA_INFO_DATA, VETH_INFO_PEER = 3, 18, 28, 1, 2, 1
IFA_LOCAL = 2
RTA_DST = 1
RTA_OIF = 4
RTN_UNICAST = 1
RTN_LOCAL = 2
RT_TABLE_MAIN = 254
RT_SCOPE_LINK = 253
RT_SCOPE_HOST = 254
IFF_UP, IP_FREEBIND, SO_ATTACH_FILTER = 1, 15, 26

LOOPBACK, TRIALS_END, OUTER_END = 1, 101, 102  # The indexes of the interfaces.
TRIALS_ADDRESS = socket.inet_aton("198.18.0.2")  # Reserved for tests of networks, and so nobody's.
# A packet filter: skip the IP header, load TCP's flags, and keep the packet if it has SYN without ACK.
ONLY_FIRST_PACKETS = [
    (0xB1, 0, 0, 0),
    (0x50, 0, 0, 13),
    (0x54, 0, 0, 0x12),
    (0x15, 0, 1, 2),
    (6, 0, 0, 128),
    (6, 0, 0, 0),
]

libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: int) -> None:
    if getattr(libc, function)(*arguments) < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def write(path: str, text: str) -> None:
    with open(path, "w") as file:
        file.write(text)


def make_user_namespace() -> None:
    user, group = os.geteuid(), os.getegid()
    call("unshare", CLONE_NEWUSER)
    write("/proc/self/setgroups", "deny")
    write("/proc/self/uid_map", f"{user} {user} 1")
    write("/proc/self/gid_map", f"{group} {group} 1")


def borrow_user_namespace(bwrap: str) -> None:
    """For a system whose AppArmor lets only bubblewrap make one."""
    argv = [bwrap, "--unshare-user", "--ro-bind", "/", "/", "/bin/sh", "-c", "echo $$; read -r _"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout
        with open(f"/proc/{holder.stdout.readline().decode().strip()}/ns/user") as namespace:
            call("setns", namespace.fileno(), CLONE_NEWUSER)


def attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def link(index: int, flags: int = 0) -> bytes:
    return struct.pack("4xiII", index, flags, flags)


def route(kind: int, interface: int, address: bytes = b"") -> bytes:
    """To one address, or to all."""
    scope = RT_SCOPE_HOST if kind == RTN_LOCAL else RT_SCOPE_LINK
    head = struct.pack("BB2xBxBB4x", socket.AF_INET, 8 * len(address), RT_TABLE_MAIN, scope, kind)
    return head + attribute(RTA_OIF, struct.pack("i", interface)) + (address and attribute(RTA_DST, address))


def configure(netlink: socket.socket, kind: int, body: bytes) -> None:
    netlink.send(struct.pack("IHH8x", 16 + len(body), kind, REQUEST_WITH_ACK | CREATE) + body)
    if error := -struct.unpack_from("i", netlink.recv(4096), 16)[0]:
        raise OSError(error, os.strerror(error))


def enter_new_network(opened: ExitStack) -> tuple[int, socket.socket]:
    """Its descriptor, and a socket that configures it."""
    call("unshare", CLONE_NEWNET)
    netlink = opened.enter_context(socket.socket(16, socket.SOCK_RAW))  # AF_NETLINK
    configure(netlink, RTM_NEWLINK, link(LOOPBACK, IFF_UP))
    with suppress(OSError):  # So that a trial can serve on port 80, as in a container.
        write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")
    return opened.enter_context(open("/proc/self/ns/net")).fileno(), netlink


def name_listener(address: str) -> socket.socket:
    listener = socket.socket(type=socket.SOCK_DGRAM)
    listener.setsockopt(socket.IPPROTO_IP, IP_FREEBIND, 1)
    listener.bind((address, 53))
    return listener


def connection_watcher() -> socket.socket:
    watcher = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP)
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in ONLY_FIRST_PACKETS))
    where = struct.pack("HP", len(ONLY_FIRST_PACKETS), ctypes.addressof(program))
    watcher.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, where)
    return watcher


def way_out(
    netlink: socket.socket, ports: list[int], name_servers: list[str], opened: ExitStack
) -> list[socket.socket]:
    """From the network that we are in, which `netlink` configures. A watcher, and the listeners for these."""
    names = [opened.enter_context(name_listener(each)) for each in name_servers if each.startswith("127.")]
    outer, outer_netlink = enter_new_network(opened)
    peer = link(OUTER_END) + attribute(IFLA_NET_NS_FD, struct.pack("i", outer))
    pair = attribute(IFLA_INFO_KIND, b"veth") + attribute(IFLA_INFO_DATA, attribute(VETH_INFO_PEER, peer))
    named = link(TRIALS_END) + attribute(IFLA_IFNAME, b"eth0\0")
    configure(netlink, RTM_NEWLINK, named + attribute(IFLA_LINKINFO, pair))
    configure(outer_netlink, RTM_NEWLINK, link(OUTER_END, IFF_UP))
    configure(netlink, RTM_NEWLINK, link(TRIALS_END, IFF_UP))
    configure(outer_netlink, RTM_NEWROUTE, route(RTN_LOCAL, LOOPBACK))
    configure(outer_netlink, RTM_NEWROUTE, route(RTN_UNICAST, OUTER_END, TRIALS_ADDRESS))
    address = struct.pack("BB2xi", socket.AF_INET, 32, TRIALS_END) + attribute(IFA_LOCAL, TRIALS_ADDRESS)
    configure(netlink, RTM_NEWADDR, address)
    configure(netlink, RTM_NEWROUTE, route(RTN_UNICAST, TRIALS_END))
    names += (opened.enter_context(name_listener(each)) for each in name_servers if not each.startswith("127."))
    listeners = [opened.enter_context(socket.create_server(("", port), backlog=1024)) for port in ports]
    return [opened.enter_context(connection_watcher()), *listeners, *names]


def new_network(wanted: tuple[list[int], list[int], list[str]], opened: ExitStack) -> list[int]:
    ports, direct_ports, name_servers = wanted
    net, netlink = enter_new_network(opened)
    user = opened.enter_context(open("/proc/self/ns/user")).fileno()  # noqa: SIM115
    sockets = [opened.enter_context(socket.create_server(("127.0.0.1", port), backlog=1024)) for port in ports]
    with suppress(OSError):  # A kernel without veth leaves the trial its proxy alone.
        sockets += way_out(netlink, direct_ports, name_servers, opened) if direct_ports else []
    return [user, net, *(each.fileno() for each in sockets)]


def socket_in(namespace: int, family: int, opened: ExitStack) -> list[int]:
    opened.callback(os.close, namespace)
    call("setns", namespace, CLONE_NEWNET)
    return [opened.enter_context(socket.socket(family)).fileno()]


def main() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # It goes when the daemon has gone, and not before.
    daemon = socket.socket(fileno=int(sys.argv[1]))
    is_ready = False
    while True:
        request, given, _, _ = socket.recv_fds(daemon, 4096, 1)
        if not request:
            return
        with ExitStack() as opened:
            try:
                if not is_ready:
                    borrow_user_namespace(sys.argv[2]) if sys.argv[2:] else make_user_namespace()
                    is_ready = True
                wanted = marshal.loads(request)
                made = socket_in(given[0], wanted, opened) if given else new_network(wanted, opened)
                socket.send_fds(daemon, [b"+"], made)
            except OSError as error:
                daemon.send(str(error).encode())


if __name__ == "__main__":
    main()
