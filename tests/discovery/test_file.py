"""The file source, and through it what all sources share."""

import pytest

from harness import PATIENCE_SECONDS, to_toml, wait_until

from .scenario import (KEYS, UNPROBED, check_life_cycle, flawless_traffic, follow, source, wait_for_backends,
                       wait_for_names, wait_for_source)


class File:
    def __init__(self, lab, name="backends.toml"):
        self.path = lab.folder / name
        self.options = {"type": "file", "path": self.path}
        self.slots = {}

    def write(self, backends):
        draft = self.path.with_suffix(".draft")
        draft.write_text(to_toml({"backends": list(backends)}))
        draft.rename(self.path)

    def put(self, slot, backend):
        self.slots[slot] = backend.member(name=slot)
        self.write(self.slots.values())
        return slot

    def remove(self, slot):
        del self.slots[slot]
        self.write(self.slots.values())

    def kill(self):
        self.path.unlink()

    def restart(self, change):
        change()


@pytest.fixture
def file(lab):
    return File(lab)


def test_life_cycle(lab, file):
    check_life_cycle(lab, file)


def test_follows_a_config_map_swap(lab, file):
    backends = lab.backends(2)
    for backend in backends:
        (lab.folder / backend.name).mkdir()
        File(lab, f"{backend.name}/backends.toml").write([backend])
    (lab.folder / "..data").symlink_to("a")
    file.path.symlink_to("..data/backends.toml")
    proxy = follow(lab, file.options)
    wait_for_backends(proxy, backends[0])
    (lab.folder / "..data_tmp").symlink_to("b")
    (lab.folder / "..data_tmp").rename(lab.folder / "..data")
    wait_for_names(proxy, "b")


@pytest.mark.parametrize("half", ["", 'backends = [\n  "127.0.0.1:1",\n  "127.0'])
def test_a_half_written_file_changes_nothing(lab, file, half):
    a, b = lab.backends(2)
    file.write([a])
    proxy = follow(lab, file.options)
    with flawless_traffic(proxy):
        file.path.write_text(half)
        wait_for_source(proxy, "failing", "backends.toml")
        assert list(proxy.members()) == ["a"]
        file.path.write_bytes(f'\ufeffbackends = [\r\n  "{b.address}",\r\n]\r\n'.encode())
        wait_for_backends(proxy, b)


def test_not_ready_until_the_first_list_which_may_be_empty(lab, file):
    proxy = follow(lab, file.options)
    wait_for_source(proxy, "failing")
    assert proxy.admin("/readyz").status == 503
    file.write([])
    wait_until(lambda: proxy.admin("/readyz").status == 200, "readiness")


def test_a_bad_record_is_skipped_and_named_but_a_list_of_them_is_refused(lab, file):
    file.write([lab.backend(), "no-port"])
    proxy = follow(lab, file.options)
    assert wait_for_source(proxy, "ok", "backends.toml:1:")["skipped"] == 1
    file.write(["no-port"])
    wait_for_source(proxy, "failing", "the port is missing")
    assert list(proxy.members()) == ["a"]


def test_a_list_past_a_limit_is_refused_until_it_fits(lab, file):
    a, b = lab.backends(2)
    file.write([a])
    proxy = follow(lab, file.options, pool=UNPROBED)
    file.write([a.member(weight=9000), b.member(weight=9000)])
    wait_for_source(proxy, "failing", "ring points")
    assert {name: member["weight"] for name, member in proxy.members().items()} == {"a": 1}
    proxy.config["pools"]["web"]["vnodes"] = 1
    proxy.reload()
    wait_for_names(proxy, "a", "b")
    wait_for_source(proxy, "ok")


def test_a_list_of_too_many_members_is_refused(lab, file):
    a, b = lab.backends(2)
    file.write([b])
    proxy = follow(lab, file.options, backends=[a], pool={**UNPROBED, "vnodes": 1})
    file.write(f"127.0.{number // 60_000}.1:{1 + number % 60_000}" for number in range(65_535))
    wait_for_source(proxy, "failing", "65,535 backends")
    assert list(proxy.members()) == ["a", "b"]


def test_a_large_pool_that_keeps_changing_places_keys_as_a_fresh_one_does(lab, file):
    backend = lab.backend()
    pool = {**UNPROBED, "backend_header": "X-Member"}
    proxy = follow(lab, file.options, pool=pool)
    for first in 0, 2, 4, 30, 29:
        members = [backend.member(name=f"member-{number}") for number in range(first, first + 100)]
        file.write(members)
        wait_for_names(proxy, *(member["name"] for member in members))
        owners = lab.prepare({"pools": {"web": lab.pool(members)}}).owners(KEYS)
        with proxy.client() as client:
            wait_until(lambda: {key: client.get(key=key)["X-Member"] for key in KEYS} == owners, "the ring")


def test_static_backends_come_first_and_win_a_clash(lab, file):
    a, b, c, d = lab.backends(4)
    file.write([b, a.member(name="d"), a])
    proxy = follow(lab, file.options, backends=[d, c])
    assert [(name, member["address"]) for name, member in proxy.members().items()] == [
        (backend.name, backend.address) for backend in (d, c, a, b)]


def test_a_member_that_stays_keeps_its_health_and_connections(lab, file):
    a, b, c = lab.backends(3)
    file.write([a, b])
    proxy = follow(lab, file.options, pool={"timeouts": {"backend_idle": "1h"}})
    b.stop()
    proxy.wait_for_state(b, "down")
    with proxy.client() as client:
        client.get(key="x")
        file.write([a, b, c.member(drain=True)])
        wait_for_names(proxy, "a", "b", "c")
        assert proxy.members()["b"]["state"] == "down"
        client.get(key="x")
    assert len(a.requests) == 2 and len(a.connections) == 1


def test_a_reload_keeps_the_list_until_a_new_source_has_one(lab, file):
    a, b = lab.backends(2)
    file.write([a])
    proxy = follow(lab, file.options)
    other = File(lab, "other.toml")
    with flawless_traffic(proxy):
        proxy.reload()
        assert source(proxy)["updates"] == 1
        proxy.config["pools"]["web"]["discovery"] = other.options
        proxy.reload()
        wait_for_source(proxy, "failing", "other.toml")
        wait_for_backends(proxy, a)
        other.write([b])
        wait_for_backends(proxy, b)
    proxy.config["pools"]["web"].update(discovery=None, backends=[a])
    proxy.reload()
    wait_for_names(proxy, "a")


def test_a_weight_that_the_placement_does_not_take_is_skipped(lab, file):
    a, b = lab.backends(2)
    file.write([a, b.member(weight=1.5)])
    proxy = follow(lab, file.options, pool={"algorithm": "nginx"})
    wait_for_source(proxy, "ok", "skipped b: ")
    assert list(proxy.members()) == ["a"]


def test_an_upgrade_keeps_all_that_the_list_said(lab, file):
    def summary():
        return {name: (each["state"], each["weight"]) for name, each in proxy.members().items()}

    a, b, c, d = lab.backends(4)
    file.write([a, b.member(weight=3), c.member(drain=True), d.member(backup=True)])
    proxy = follow(lab, file.options, pool={"ramp": "0s"})
    placed, before = wait_for_backends(proxy, a, b), summary()
    file.kill()
    proxy.upgrade().wait(PATIENCE_SECONDS)
    assert summary() == before and proxy.placement(KEYS) == placed
