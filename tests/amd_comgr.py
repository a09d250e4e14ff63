"""`amd_comgr.py LIBRARY FILE...` prints the target and kernels that AMD's comgr finds in each file.

It makes the calls that HIP makes, and in a process of its own, as comgr brings its own LLVM.
"""

import json
import sys
from ctypes import CDLL, byref, c_size_t, c_uint64, create_string_buffer
from pathlib import Path

EXECUTABLE, SYMBOL_SIZE = 8, 3


def main(library, *paths):
    comgr = CDLL(library)

    def call(name, *arguments):
        assert getattr(comgr, f"amd_comgr_{name}")(*arguments) == 0, name

    def get(name, *arguments):
        call(name, *arguments, byref(result := c_uint64()))
        return result

    def text(name, handle):
        call(name, handle, byref(size := c_size_t()), None)
        call(name, handle, byref(size), result := create_string_buffer(size.value))
        return result.value

    found = {}
    for path in paths:
        contents, data = Path(path).read_bytes(), get("create_data", EXECUTABLE)
        call("set_data", data, c_size_t(len(contents)), contents)
        found[path] = [text("get_data_isa_name", data).decode()]
        kernels = get("metadata_lookup", get("get_data_metadata", data), b"amdhsa.kernels")
        for at in range(get("get_metadata_list_size", kernels).value):
            kernel = get("index_list_metadata", kernels, c_size_t(at))
            name = text("get_metadata_string", get("metadata_lookup", kernel, b".symbol"))
            assert get("symbol_get_info", get("symbol_lookup", data, name), SYMBOL_SIZE).value == 64
            found[path].append(name.decode().removesuffix(".kd"))
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
