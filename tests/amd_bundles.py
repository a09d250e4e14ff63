"""Offload bundles and host libraries, written from the description in clang's documentation."""

import hashlib
import struct
import zlib

import zstandard

from treadle.amdgpu.objects.writer import Part, write


def bundle(**objects):
    entries = {b"host-x86_64-unknown-linux-gnu-": b""}
    entries |= {f"hipv4-amdgcn-amd-amdhsa--{chip}".encode(): data for chip, data in objects.items()}
    head = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(entries))
    offset = len(head) + sum(24 + len(name) for name in entries)
    for name, data in entries.items():
        head += struct.pack("<QQQ", offset, len(data), len(name)) + name
        offset += len(data)
    return head + b"".join(entries.values())


def compressed(plain, version=3, method="zstd"):
    body = zlib.compress(plain) if method == "zlib" else zstandard.compress(plain)
    sizes = {1: "I", 2: "II", 3: "QQ"}[version]
    total = 16 + struct.calcsize(f"<{sizes}") + len(body)
    numbers = version, method == "zstd", *(total, len(plain))[-len(sizes) :]
    return b"CCOB" + struct.pack(f"<HH{sizes}", *numbers) + hashlib.md5(plain).digest()[:8] + body


def library(*bundles):
    data = bytearray(b"".join(each + bytes(-len(each) % 64) for each in bundles))
    file = bytearray(write([Part(".hip_fatbin", data=data)], [], 0, 2, "library", {}))
    file[7], file[18] = 0, 62  # System V, on x86-64.
    return bytes(file)
