import ssl

import httpx
import pytest
import trustme

from protocol.models.api import ModelApi


@pytest.mark.parametrize("name", ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE"])
async def test_a_judge_trusts_the_authority_that_the_agent_does(serve, tmp_path, monkeypatch, name):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "company.pem")
    url = serve(lambda seen: "Hello", tls).url.replace("http:", "https:")

    async def ask():
        async with ModelApi(url, None) as api, api._new_client() as client:
            return await client.post(f"{url}/chat/completions", json={"model": "m", "messages": []})

    monkeypatch.setenv(name, str(tmp_path / "gone.pem"))
    with pytest.raises(httpx.ConnectError):
        await ask()
    monkeypatch.setenv(name, str(tmp_path / "company.pem"))
    assert "Hello" in (await ask()).text
