"""The command line: check, route and diff."""

import collections
import itertools
import json
import math
import re
import subprocess

import pytest

from harness import PATIENCE_SECONDS, PROGRAM, Background, run, to_toml

KEYS = [f"user-{number}" for number in range(2000)]


def member(name, **options):
    return {"name": name, "address": f"127.0.0.1:{ord(name[0])}", **options}


def pool(members="abc", **options):
    backends = [member(each) if isinstance(each, str) else each for each in members]
    return {"key": "header:X-Key", "backends": backends, **options}


@pytest.fixture
def save(tmp_path):
    """Writes a config with these pools, and returns its path."""
    numbers = itertools.count()

    def write(web=None, **others):
        pools = {name: each for name, each in {"web": web, **others}.items() if each}
        routes = [{"host": f"{name}.test", "pool": name} for name in pools]
        path = tmp_path / f"{next(numbers)}.toml"
        path.write_text(to_toml({"listen": "127.0.0.1:8080", "routes": routes, "pools": pools}))
        return path

    return write


def lines(keys):
    return "".join(f"{key}\n" for key in keys)


def succeed(*arguments, **options):
    done = run(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def report(*arguments, **options):
    return json.loads(succeed(*arguments, "--json", **options))["pools"]


def rows(config, *options, keys=KEYS):
    return [line.split("\t") for line in succeed("route", config, *options, input=lines(keys)).splitlines()]


def route_bytes(config, data, *options):
    return subprocess.run([PROGRAM, "route", config, *options], input=data, capture_output=True)


# Calls


@pytest.mark.parametrize("command", [[], ["run"], ["check"], ["route"], ["diff"]], ids=str)
def test_help_and_version_work_everywhere(command):
    assert " ".join(["ringway", *command]) in succeed(*command, "--help")
    assert re.fullmatch(r"ringway \d+\.\d+\.\d+\n", succeed(*command, "--version"))


@pytest.mark.parametrize("call, words", [
    ("", "command"),
    ("chek x", '"chek"'),
    ("--json check x", "command"),
    ("run", "config file"),
    ("run x --json", "--json"),
    ("check x y", '"y"'),
    ("check x --colour", "--colour"),
    ("check x --next 1", "--next"),
    ("route x --next", "--next"),
    ("route x --next -1", "whole number"),
    ("diff x", "two config files"),
])
def test_a_wrong_call_exits_2(call, words):
    done = run(*call.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr.splitlines()[0]


@pytest.mark.parametrize("call", ["run {0}", "check {0}", "route {0} k", "diff {0} {0}"])
def test_a_missing_config_exits_1(call, tmp_path):
    done = run(*call.format(tmp_path / "absent.toml").split())
    assert (done.returncode, done.stdout) == (1, "")
    assert "absent.toml" in done.stderr


@pytest.mark.parametrize("call", ["--help", "check {0}", "route {0}", "diff {0} {0} --json"])
def test_a_full_disk_is_a_failure(call, save):
    with open("/dev/full", "w") as full:
        done = subprocess.run([PROGRAM, *call.format(save(pool())).split()], input=lines(KEYS), text=True,
                              stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1
    assert "No space left" in done.stderr


# check


def test_check_prints_shares_and_fingerprint(save):
    config = save(pool(["a", member("b", drain=True), member("c", weight=3)], algorithm="rendezvous"))
    web = report("check", config)["web"]
    assert {each["name"]: each["share"] for each in web["backends"]} == {"a": 0.25, "b": 0, "c": 0.75}
    text = succeed("check", config)
    assert re.fullmatch("[0-9a-f]{16}", web["fingerprint"]) and web["fingerprint"] in text
    assert re.search(r"a +1 +25.00%.*\n +b +1 +0.00%.* draining\n +c +3 +75.00%", text)


def test_the_fingerprint_follows_placement_alone(save):
    def fingerprint(*arguments, **options):
        return report("check", save(pool(*arguments, **options)))["web"]["fingerprint"]

    assert fingerprint("abc") == fingerprint("cab", retries=0)
    different = [fingerprint(), fingerprint("ab"), fingerprint(vnodes=9), fingerprint(key="path"),
                 fingerprint(algorithm="haproxy"), fingerprint("cab", algorithm="haproxy"),
                 fingerprint(algorithm="haproxy", hashed_ids=True)]
    assert len(set(different)) == len(different)


def test_check_lists_every_fault(tmp_path):
    config = tmp_path / "bad.toml"
    config.write_text('listen = ":80"\nwokers = 2\n[pools.web]\nkey = "nonsense"\nbackends = "127.0.0.1:1"\n')
    done = run("check", config)
    assert (done.returncode, done.stdout) == (1, "")
    assert re.findall(r"bad.toml:(\d+):\d+: ", done.stderr) == ["2", "4"]

    done = run("check", config, "--json")
    verdict = json.loads(done.stdout)
    assert (done.returncode, verdict["valid"]) == (1, False)
    assert {each["line"]: each["severity"] for each in verdict["faults"]} == {2: "error", 4: "error"}


def test_check_reads_the_files_that_a_config_names(lab):
    certificates = [{"cert": "absent.pem", "key": "absent.key"}]
    proxy = lab.prepare({"pools": {"web": pool()}}, listener={"certificates": certificates})
    done = run("check", proxy.config_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert "absent.pem" in done.stderr


@pytest.mark.parametrize("web, words", [
    (pool(discovery={"type": "srv", "name": "_web._tcp.site.test"}), "srv discovery may add"),
    (pool([{"address": "cache.test:80"}]), "several addresses"),
], ids=["discovery", "hostname"])
def test_members_that_the_file_cannot_show_are_noted(save, web, words):
    config = save(web)
    assert words in succeed("check", config)
    assert words in run("route", config, "k").stderr
    assert succeed("diff", config, config).count(words) == 1


# route


def test_route_takes_keys_as_arguments_or_input(save):
    config = save(pool())
    assert succeed("route", config, "user-1", "user-3") == "user-1\tc\nuser-3\tb\n"
    assert rows(config, "--next", 1, keys=["user-1"]) == [["user-1", "c", "b"]]
    assert rows(config, "--next", 10**12, keys=["user-1"]) == [["user-1", "c", "b", "a"]]
    assert json.loads(succeed("route", "--json", config, "--next=1", "user-1")) == {
        "key": "user-1", "owner": "c", "order": ["c", "b"]}
    assert succeed("route", config, "--", "--help").startswith("--help\t")
    assert run("route", config, "k", "").returncode == 2


def test_route_needs_to_know_the_pool(save):
    config = save(pool("a"), api=pool("b"))
    assert succeed("route", config, "--pool", "api", "k") == "k\tb\n"
    for options in [[], ["--pool", "wbe"]]:
        done = run("route", config, *options, "k")
        assert done.returncode == 2 and "api" in done.stderr and "web" in done.stderr


@pytest.mark.parametrize("algorithm", ["ring", "rendezvous", "nginx", "haproxy"])
def test_a_draining_backend_is_stepped_over(save, algorithm):
    whole = rows(save(pool("abcd", algorithm=algorithm)), "--next", 3)
    draining = rows(save(pool(["a", member("b", drain=True), "c", "d"], algorithm=algorithm)), "--next", 3)
    assert draining == [[word for word in row if word != "b"] for row in whole]


def test_without_failover_a_key_has_its_owner_alone(save):
    sharded = save(pool(["a", member("b", drain=True), "c"], failover=False))
    assert rows(sharded, "--next", 2) == rows(save(pool()))
    assert "503" in run("route", sharded, "k").stderr


def test_route_fails_with_no_backend_in_service(save):
    done = run("route", save(pool([member("a", drain=True)])), "k")
    assert (done.returncode, done.stdout) == (1, "")
    assert "no backend in service" in done.stderr


@pytest.mark.parametrize("data", [
    b"user-1\r\nuser-3\r\n", b"\xef\xbb\xbfuser-1\nuser-3", b"user-1\ruser-3\r",
    b"\nuser-1 \n\n \n\tuser-3\n\n",
])
def test_key_files_as_people_save_them(save, data):
    assert route_bytes(save(pool()), data).stdout == b"user-1\tc\nuser-3\tb\n"


@pytest.mark.parametrize("data, words", [("k\n".encode("utf-16"), b"UTF-16"), (b"k" * (2**20 + 1), b"1 MiB")],
                         ids=["UTF-16", "long line"])
def test_unusable_key_files_are_refused(save, data, words):
    done = route_bytes(save(pool()), data)
    assert (done.returncode, done.stdout) == (1, b"")
    assert words in done.stderr


def test_json_keeps_every_character_of_keys_and_names(save):
    name, keys = 'caf\u00e9 "a"', [f"a{chr(code)}b" for code in [*range(1, 130), 0x2028, 0x1f600]]
    config = save(pool([member(name)], key="query:k"))
    answers = succeed("route", "--json", config, *keys).rstrip("\n").split("\n")
    assert list(map(json.loads, answers)) == [{"key": key, "owner": name, "order": [name]} for key in keys]


def test_any_bytes_make_a_key(save):
    config, data = save(pool("a", key="query:k")), b" a\tb\\\n\xff\x00\n" + b"k" * 2**20
    assert route_bytes(config, data).stdout == b" a\\tb\\\\\ta\n\xff\x00\ta\n" + b"k" * 2**20 + b"\ta\n"
    text, binary, _ = map(json.loads, route_bytes(config, data, "--json").stdout.splitlines())
    assert (text["key"], binary["key"], binary["key_hex"]) == (" a\tb\\", None, "ff00")


@pytest.mark.parametrize("source, typed, key", [
    ("host", "Site.Test:8080", "site.test"),
    ("host", "[::1]:80", "[::1]"),
    ("client_ip", "::ffff:192.0.2.1", "192.0.2.1"),
    ("client_ip", "2001:DB8:0::1", "2001:db8::1"),
])
def test_a_key_is_read_as_the_proxy_reads_it(save, source, typed, key):
    assert rows(save(pool(key=source)), keys=[typed]) == rows(save(pool(key="query:k")), keys=[key])


def test_route_answers_each_key_at_once_and_ends_quietly_with_its_reader(save):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([PROGRAM, "route", save(pool())], bufsize=0, **pipes) as process:
        try:
            for key, owner in [(b"user-1", b"c"), (b"user-3", b"b")]:
                process.stdin.write(key + b"\n")
                assert Background(process.stdout.readline).result() == key + b"\t" + owner + b"\n"
            process.stdout.close()
            process.stdin.write(b"unread\n")
            assert (process.wait(PATIENCE_SECONDS), process.stderr.read()) == (0, b"")
        finally:
            process.kill()


# diff

REWEIGHTED = [member("a", weight=3), member("c", weight=2), "d", "e"]
CHANGES = {
    "join": (pool(), pool("abcd")),
    "drain": (pool(), pool(["a", "b", member("c", drain=True)])),
    "vnodes": (pool(vnodes=3), pool(vnodes=7)),
    "algorithm": (pool(algorithm="nginx"), pool("abcd")),
    "hashed ids": (pool(algorithm="haproxy"), pool(algorithm="haproxy", hashed_ids=True)),
    "haproxy order": (pool(algorithm="haproxy"), pool("bac", algorithm="haproxy")),
    **{f"much under {algorithm}": (pool("abcd", algorithm=algorithm), pool(REWEIGHTED, algorithm=algorithm))
       for algorithm in ["ring", "rendezvous", "nginx", "haproxy"]},
}


def flows(web):
    return {(move["from"], move["to"]): move["share"] for move in web["moves"]}


def counted_flows(before, after):
    pairs = collections.Counter(zip(before, after, strict=True))
    return {(old, new): count / len(before) for (old, new), count in pairs.items() if old != new}


@pytest.mark.parametrize("change", CHANGES)
def test_diff_predicts_what_keys_do(save, change):
    old, new = map(save, CHANGES[change])
    owners = [[row[1] for row in rows(config)] for config in (old, new)]
    counted = report("diff", old, new, "--keys", "-", input=lines(KEYS))["web"]
    assert counted["keys"] == len(KEYS)
    assert flows(counted) == pytest.approx(counted_flows(*owners))

    many = lines(f"{number * 0x9E3779B97F4A7C15 % 2**64:x}" for number in range(200_000))
    sampled = report("diff", old, new, "--keys", "-", input=many)["web"]
    computed = report("diff", old, new)["web"]
    assert flows(computed) == pytest.approx(flows(sampled), abs=0.004)
    assert computed["moved"] == pytest.approx(sum(flows(computed).values()))
    assert computed["least"] == pytest.approx(sampled["least"], abs=0.004)


def test_diff_prints_a_join(save):
    old, new = (save(pool(names, algorithm="rendezvous")) for names in ["abc", "abcd"])
    text = succeed("diff", old, new)
    assert text.startswith("pool web: 25.00% of keys move (least possible 25.00%, modulo hashing 75.00%)\n")
    assert re.findall(r"^  (\w) +d +8.33%$", text, re.MULTILINE) == ["a", "b", "c"]


@pytest.mark.parametrize("before, after",
                         [("aab", "abbbc"), ("aaabbbbbcccc", "bbbcaaaaa"), ("aabbbc", "caab")])
def test_the_modulo_figure(save, before, after):
    def weighted(slots):
        return save(pool([member(name, weight=count) for name, count in collections.Counter(slots).items()]))

    period = math.lcm(len(before), len(after))
    moved = sum(before[i % len(before)] != after[i % len(after)] for i in range(period)) / period
    assert report("diff", weighted(before), weighted(after))["web"]["modulo"] == pytest.approx(moved)


@pytest.mark.parametrize("algorithm", ["ring", "rendezvous", "nginx"])
def test_order_and_addresses_move_nothing(save, algorithm):
    old = save(pool(algorithm=algorithm))
    new = save(pool(["c", member("a", address="127.0.0.1:9"), "b"], algorithm=algorithm))
    assert succeed("diff", old, new) == "pool web: no key moves\n"


def test_diff_of_key_sources(save):
    def change(key):
        old, new = (save(pool("abcd", algorithm="rendezvous", key=each)) for each in ["cookie:id", key])
        web = report("diff", old, new)["web"]
        return web["moved"], len(web["notes"])

    assert change("header:X-Key") == (0.75, 1)
    assert change(["cookie:id", "client_ip"]) == (0, 1)


def test_diff_of_pools_added_and_removed(save):
    empty = pool([member("a", drain=True)])
    old, new = save(pool(), gone=pool(), idle=pool()), save(pool(), fresh=pool("a"), idle=empty)
    for options in [[], ["--keys", "-"]]:
        pools = report("diff", old, new, *options, input="k\n")
        assert {name: (each["status"], each["moved"]) for name, each in pools.items()} == {
            "web": ("unchanged", 0), "gone": ("removed", None), "fresh": ("added", None),
            "idle": ("unknown", None)}
        assert pools["fresh"]["backends"][0]["after"] == 1
    assert succeed("diff", old, new, "--pool", "gone").startswith("pool gone: removed\n")
    assert run("diff", old, new, "--pool", "other").returncode == 2


def test_diff_needs_keys_that_it_can_read(save, tmp_path):
    config = save(pool())
    for path in [tmp_path / "absent", tmp_path, "/dev/null"]:
        done = run("diff", config, config, "--keys", path)
        assert (done.returncode, done.stdout) == (1, "")
        assert str(path) in done.stderr


def test_a_running_proxy_does_what_diff_predicts(lab):
    a, b, c, d = lab.backends(4)
    proxy, keys = lab.proxy([a, b, c]), KEYS[:500]
    old = lab.folder / "old.toml"
    old.write_text(proxy.config_path.read_text())
    before = proxy.placement(keys)

    proxy.config["pools"]["web"]["backends"] = [a.member(weight=2), b.member(drain=True), c, d]
    proxy.reload()
    proxy.wait_for_state(d, "up")
    predicted = report("diff", old, proxy.config_path, "--keys", "-", input=lines(keys))["web"]
    assert flows(predicted) == pytest.approx(counted_flows(before.values(), proxy.placement(keys).values()))

    checked = report("check", proxy.config_path)["web"]
    assert checked["fingerprint"] == proxy.pool()["fingerprint"]
