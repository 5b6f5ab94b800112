import pytest

from protocol.secrets.redaction import Redactor
from protocol.system.proxies import index_secrets, proxy_for, sparing_loopback

PROXY = "http://proxy.test:3128"


@pytest.mark.parametrize(
    ("env", "spared"),
    [
        ({}, None),
        ({"HTTPS_PROXY": PROXY}, "127.0.0.1"),
        ({"all_proxy": PROXY, "NO_PROXY": ".lab.test"}, ".lab.test,127.0.0.1"),
        ({"http_proxy": PROXY, "no_proxy": "*"}, "*"),
    ],
)
def test_loopback_is_added_to_what_goes_around_a_proxy(env, spared):
    found = sparing_loopback(env)
    assert (found.get("NO_PROXY"), found.get("no_proxy")) == (spared, spared)


@pytest.mark.parametrize(
    ("url", "env", "proxy"),
    [
        ("https://api.test/v1", {"HTTPS_PROXY": PROXY, "NO_PROXY": ".lab.test"}, PROXY),
        ("https://api.test/v1", {"https_proxy": "proxy.test:3128"}, PROXY),
        ("https://llm.lab.test:4000/v1", {"HTTPS_PROXY": PROXY, "NO_PROXY": "other, .lab.test"}, None),
        ("http://api.test/v1", {"HTTPS_PROXY": PROXY}, None),
        ("https://api.test/v1", {}, None),
        ("http://api.test/v1", {"all_proxy": PROXY}, PROXY),
        ("http://127.0.0.1:11434/v1", {"HTTP_PROXY": PROXY}, None),
        ("https://10.1.2.3/v1", {"HTTPS_PROXY": PROXY, "NO_PROXY": "localhost, 10.0.0.0/8"}, None),
    ],
)
def test_the_relay_takes_the_agents_way_out(url, env, proxy):
    assert proxy_for(url, env) == proxy


@pytest.mark.parametrize(
    "path", ["/Xk29aaPq77/acme/simple/", "/abcdefghij/simple", "/s3cr/simple", "/simple?t=Xk29aaPq77"]
)
def test_the_path_of_an_index_is_masked(path):
    redactor = Redactor(index_secrets({"PIP_EXTRA_INDEX_URL": f"https://a.test/npm https://b.test{path}"}))
    masked = redactor.text(f"Looking in indexes: https://b.test{path}")
    assert [token for token in ("Xk29aaPq77", "abcdefghij", "s3cr") if token in masked] == []
    assert redactor.text("acme has a simple /usr/bin/npm") == "acme has a simple /usr/bin/npm"
