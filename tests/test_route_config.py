"""What `ringway check` says of routes."""

import pytest

from harness import run

START = 'listen = ":1"\npools.web = { backends = "127.0.0.1:2" }\n'


def check(lab, text):
    path = lab.folder / "ringway.toml"
    path.write_text(START + text)
    return run("check", path)


@pytest.mark.parametrize("line, column, message", [
    ("path_regex = '^/a(b'", 20, "missing closing parenthesis"),
    (r'path_regex = "\\d[z-a]"', 14, "at byte 6, range out of order"),
    ("when = { path = { regex = 'a**' } }", 30, "quantifier"),
    ('rewrite = "/a/${pth}"', 15, 'did you mean "path"?'),
    ('rewrite = "/a/${path"', 15, "has no }"),
    ('rewrite = "/${capture:1}"', 11, "the route has no path_regex"),
    ('rewrite = "a"', 11, "must start with one /"),
    ('request_headers.set.A = "x ${remote_addr}"', 28, 'did you mean "client_ip"?'),
    ('request_headers.add.Host = "a"', 21, "one Host"),
    ('key = "value:nope"', 7, '[values] has no "nope"'),
    ("strip_prefix = true", 16, "needs path_prefix"),
    ("allow = []", 9, "allow is empty"),
    ("rate_limit = 100", 14, '"100/s"'),
    ('when = { method = "get" }', 10, "capitals"),
    ('when = { scheme = { is = "http" } }', 10, "{ regex = '...' } or { not = ... }"),
    ('when = { host = "*.test" }', 10, "takes wildcards"),
    ("respond = 200", 1, "one action"),
    ('error_pages.503 = "missing.html"', 13, "No such file"),
    ('error_pages.5xx = "ringway.toml"', 13, "one status"),
    ('path = "/a/*"', 8, "no wildcards"),
])
def test_a_fault_has_its_line_and_column(lab, line, column, message):
    done = check(lab, f'[[routes]]\npool = "web"\n{line}\n')
    [fault] = done.stderr.splitlines()
    assert done.returncode == 1 and f"ringway.toml:5:{column}: " in fault and message in fault


@pytest.mark.parametrize("text, message", [
    ('routes = [{ redirect = "example.com/a" }]', "must start with a scheme"),
    ('routes = [{ redirect = { to = "/", status = 304 } }]', "301, 302, 303, 307 or 308"),
    ('routes = [{ respond = { status = 204, body = "a" } }]', "such a response has none"),
    ('routes = [{ respond = 200, key = "path" }]', "no backend gets the request"),
    ("routes = [{ split = { web = 0 } }]", "a share above 0"),
    ("routes = [{ split = { web = 1, wbe = 1 } }]", 'did you mean "web"?'),
    ('pools.b = { backends = "a:1", key = "path" }\nroutes = [{ split = { web = 1, b = 1 } }]',
     "differ in theirs"),
    ('pools.b = { backends = "a:1", failover = false }\nroutes = [{ pool = "b" }]', "needs key"),
    ('values.a.from = "value:a"', "those above it"),
    ('values.v0.from = "path"\n' + "".join(f'values.v{n + 1}.from = "value:v{n} + value:v{n}"\n'
                                           for n in range(9)), "at most 256"),
])
def test_options_that_do_not_fit_together(lab, text, message):
    done = check(lab, text)
    assert done.returncode == 1 and message in done.stderr


@pytest.mark.parametrize("text, advice", [
    ("$remote_addr", "${client_ip}"), ("a $http_x_user_id", "${header:x-user-id}"),
    ("%[src]", "${client_ip}"),
    ("US$ 5, $other", None),
])
def test_other_balancers_variables_get_a_warning(lab, text, advice):
    done = check(lab, f'[[routes]]\npool = "web"\nrequest_headers.set.A = "{text}"')
    assert done.returncode == 0 and (advice in done.stderr if advice else not done.stderr)


@pytest.mark.parametrize("first, second, is_unreachable", [
    ('path_prefix = "/a"', 'path = "/a/b", host = "h"', True),
    ('path_prefix = "/a"', "path_regex = '^/a/(.*)'", True),
    ('path_prefix = "/a"', "path_regex = '^/a(.*)'", False),
    ('path_prefix = "/a"', 'path_prefix = ["/a/b", "/ab"]', False),
    ("path_regex = 'php$'", 'path = "/a.php"', True),
    ('path = "/a"', 'path_prefix = "/a"', False),
    ('host = "*.a.test"', 'host = ["b.a.test", "*.c.a.test"]', True),
    ('host = "*.a.test"', 'host = "a.test"', False),
    ('when = { method = "GET" }', 'when = { query = true, method = "GET" }', True),
    ('when = { method = "GET" }', 'when = { method = "PUT" }', False),
])
def test_an_unreachable_route_gets_a_warning(lab, first, second, is_unreachable):
    done = check(lab, f'routes = [\n{{ {first}, respond = 200 }},\n{{ {second}, pool = "web" }}]')
    assert done.returncode == 0
    warning = ":5:1: warning: this route is never reached, since the one on line 4"
    assert (warning in done.stderr) == is_unreachable


def test_an_inline_table_may_be_wrapped(lab):
    done = check(lab, '[[routes]]\npool = "web"\nwhen = {\n  method = "GET",  # Reads.\n  query = true,\n}\n')
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("options, message", [
    ('client_ca = "a.pem"', "client_ca needs certificates"),
    ('client_certificate = "required"', "client_certificate needs client_ca"),
])
def test_verifying_clients_is_never_silently_off(lab, options, message):
    path = lab.folder / "ringway.toml"
    path.write_text(f'listen = {{ address = ":1", {options} }}\nroutes = [{{ respond = 200 }}]')
    assert message in run("check", path).stderr
