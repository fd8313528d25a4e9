"""RoCEv2 packets, by another hand than softhca's. As a program it sends each hex word to a host."""

import socket
import struct
import sys
import zlib

SOURCE_PORT = 50000
IP_MTU_DISCOVER, IP_PMTUDISC_DO = 10, 2


def icrc(packet):
    """Of an IP packet that lacks its ICRC, though its lengths count it."""
    masked = bytearray(packet)
    variant, udp = ((1, 8, 10, 11), 20) if packet[0] >> 4 == 4 else ((1, 2, 3, 7), 40)
    masked[0] |= 0x0f * (udp == 40)
    for at in (*variant, udp + 6, udp + 7, udp + 12):
        masked[at] = 0xff
    return struct.pack("<I", zlib.crc32(b"\xff" * 8 + masked))


def payload(source, destination, opcode, qpn, psn=0, pkey=0xffff, rest=b""):
    body = struct.pack(">BBHII", opcode, 0, pkey, qpn, psn) + rest
    headers = struct.pack(">BBHHHBBH4s4sHHHH", 0x45, 0, 32 + len(body), 0, 0x4000, 0, 17, 0,
                          socket.inet_aton(source), socket.inet_aton(destination),
                          SOURCE_PORT, 4791, 12 + len(body), 0)
    return body + icrc(headers + body)


def ip_packets(pcap):
    at = 24
    while at < len(pcap):
        length = struct.unpack_from("<I", pcap, at + 8)[0]
        yield pcap[at + 16 + 14:at + 16 + length]
        at += 16 + length


if __name__ == "__main__":
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        sender.setsockopt(socket.SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO)
        sender.bind(("", SOURCE_PORT))
        for word in sys.argv[2:]:
            sender.sendto(bytes.fromhex(word), (sys.argv[1], 4791))
