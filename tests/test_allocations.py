import subprocess
from pathlib import Path

from harness.ringway import program_from


def test_a_kept_alive_request_makes_no_heap_allocation(lab, io):
    counter, count_file = lab.folder / "counter.so", lab.folder / "count"
    source = Path(__file__).with_name("count_allocations.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", counter, source], check=True)
    count_file.write_bytes(bytes(8))
    proxy = lab.proxy(lab.backends(3), timeouts={"backend_idle": "1h"},
                      program=program_from("RINGWAY_RELEASE"),
                      wrapper=["env", f"LD_PRELOAD={counter}", f"ALLOCATION_COUNT_FILE={count_file}"])
    client = proxy.client()

    def allocations_in(requests):
        before = int.from_bytes(count_file.read_bytes(), "little")
        for number in range(requests):
            assert client.get(key=f"key-{number}").status == 200
            assert client.request("POST", "/", body=b"x" * 500, key=f"key-{number}").status == 200
        return int.from_bytes(count_file.read_bytes(), "little") - before

    assert allocations_in(500) > 0, "connections and the first buffers are allocated, so the count works"
    assert allocations_in(500) == 0
