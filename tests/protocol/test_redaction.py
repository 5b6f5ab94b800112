import base64
import html
import json
import textwrap
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from protocol.secrets.redaction import MASK, Redactor, head_and_tail, secrets_shown_in

AROUND = st.text(max_size=30)
# Each starts with a marker that no text around it holds.
SECRETS = st.text("abcXYZ019-_+/= \"'\\&%<é☃\n", min_size=2, max_size=120).map(lambda rest: f"Zq7Kw9{rest}x")
SPELLINGS = {
    "plain": str,
    "json": json.dumps,
    "json as UTF-8": lambda text: json.dumps(text, ensure_ascii=False),
    "json with slashes escaped": lambda text: json.dumps(text).replace("/", "\\/"),
    "json in json": lambda text: json.dumps(json.dumps(text)),
    "url path": quote,
    "url query": quote_plus,
    "html": html.escape,
    "repr": repr,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "hex": lambda text: text.encode().hex().upper(),
    "xxd -p": lambda text: textwrap.fill(text.encode().hex(), 60),
}
# Put together here, so that no scanner takes this file for a leak.
TAIL = "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
TOKENS = [prefix + TAIL for prefix in "sk-ant- sk-proj- sk- ghp_ github_pat_ glpat- AIza ya29. xoxb- hf_ npm_".split()]


@pytest.mark.parametrize("spelling", SPELLINGS)
@given(secret=SECRETS, before=AROUND, after=AROUND)
def test_a_known_secret_is_masked_as_programs_print_it(spelling, secret, before, after):
    assume(not any(len(text) > 3 and text[1:4] in secret for text in (before, after)))  # A part of it is masked too.
    masked = Redactor({"MY_KEY": secret}).known((before + SPELLINGS[spelling](secret) + after).encode()).decode()
    assert masked.replace(MASK, "", 1) in (before + quotes + after for quotes in ("", '""', "''", '"\\"\\""'))


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes])
@given(secret=SECRETS, before=st.binary(max_size=80), after=st.binary(max_size=5), in_json=st.booleans())
def test_base64_keeps_at_most_the_edges_of_a_secret(encode, secret, before, after, in_json):
    encoded = encode(before + secret.encode() + after).decode()
    masked = Redactor({"MY_KEY": secret}).known((json.dumps(encoded) if in_json else encoded).encode()).decode()
    head, tail = (part.strip('"').replace("\\n", "").replace("\n", "") for part in masked.split(MASK))
    assert len(head) <= (len(before) + 2) * 4 / 3
    assert len(tail.rstrip("=")) <= (len(after) + 2) * 4 / 3 + 1


@given(secret=SECRETS, before=AROUND, limit=st.integers(8, 60))
def test_cutting_leaves_no_part_of_a_secret(secret, before, limit):
    cut = Redactor({"MY_KEY": secret}).text(before + secret, limit)
    assert "Zq7" not in cut
    assert len(cut.encode()) <= limit


def test_a_secret_is_known_without_the_space_around_it_and_inside_a_longer_one():
    redactor = Redactor({"A_KEY": " padded-value\n", "B_KEY": "padded-value-and-more", "REGION": "eu"})
    assert redactor.text("padded-value-and-more, padded-value in europe") == f"{MASK}, {MASK} in europe"


@pytest.mark.parametrize("token", TOKENS)
@pytest.mark.parametrize(
    "frame", ["{}", "use {} here", '"one\\n{}\\n"', "curl https://h/?k={} -u me:pw", "é\udcff({})"]
)
def test_a_token_is_masked_by_its_shape(token, frame):
    assert TAIL[8:20].encode() not in Redactor().data(frame.format(token).encode(errors="surrogateescape"))


@pytest.mark.parametrize(
    "frame",
    [
        "postgres://{}@db/app",
        "curl -H 'Authorization: Bearer {}' -u {} https://h",
        '{{"authorization": "Basic {}"}}',
        "x-api-key: {}",
        "tool --api-key={} --verbose",
        "password = '{}'",
        '{{\\"client_secret\\": \\"{}\\"}}',
        "export DB_PASSWORD={}; run",
        '"A=1\\nGITHUB_TOKEN={}\\nB=2"',
        "env:\n  STRIPE_KEY: {}\n",
    ],
)
def test_a_value_is_masked_by_where_it_stands(frame):
    values = ["me:hunter2hunter2"] if "://{}" in frame else ["hunter2hunter2", "me:hunter2hunter2"]
    assert Redactor().text(frame.format(*values)) == frame.format(MASK, MASK)


def test_a_private_key_is_masked_even_if_it_was_cut_short():
    begin, end = (f"-----{word} RSA PRIVATE KEY-----" for word in ("BEGIN", "END"))
    assert Redactor().text(f"a\n{begin}\nMIIE\n{end}\nb\n{begin}\nMIIE") == f"a\n{MASK}\nb\n{MASK}"


@pytest.mark.parametrize(
    "code",
    [
        "token = next(tokens)",
        "password = request.form['password']",
        'API_KEY = os.environ["API_KEY"]',
        "SECRET_KEY=os.getenv('SECRET_KEY')",
        "export GITHUB_TOKEN=$(gh auth token)",
        'api_key: "${OPENAI_API_KEY}"',
        "token: ${{ secrets.GITHUB_TOKEN }}",
        'headers = {"Authorization": f"Bearer {token}"}',
        "max_tokens=100000",
        "interface Env { API_KEY: string; }",
        "{VERSION_KEY: version, NAME_KEY: client_name,}",
        "pip install scikit-learn task-runner-with-a-long-name",
        "git clone git@example.com:team/repo.git https://example.com:8443/a@b",
        "commit 4df97b9c0a1e5d2f3b4a59687766554433221100",
    ],
)
def test_ordinary_code_is_left_alone(code):
    assert Redactor({"MY_KEY": "not-in-the-code"}).text(code) == code


@given(
    st.lists(st.binary(max_size=6) | st.sampled_from([b"A_KEY=", b"curl ", b" -u ", b"a://", b":", b"@", b"abcdefgh"]))
)
def test_any_bytes_are_kept_or_masked(pieces):
    data = b"".join(pieces)
    position = 0
    for kept in Redactor().data(data).split(MASK.encode()):
        position = data.index(kept, position) + len(kept)


@given(st.text(min_size=20), st.integers(16, 60))
@example("é" * 40, 17)
def test_head_and_tail_keeps_both_ends_within_the_limit(text, limit):
    assume(" … " not in text)
    cut = head_and_tail(text, limit)
    head, _, tail = cut.partition(" … ")
    assert len(cut.encode()) <= limit and text.startswith(head) and text.endswith(tail)


@pytest.mark.parametrize(
    "frame",
    [
        "[default]\naws_secret_access_key = {}\nregion = eu",
        "//registry.example/:_authToken={}",
        "machine example.com login ann password {}\r\n",
        "db:\n  password: {}\n",
        "spring.datasource.password={}",
        "    client-key-data: {}\n",
        '"auth": "{}"',
        "Server=db;Password={};Pooling=true",
        "https://example.com/feed?access_token={}&page=2",
    ],
)
def test_a_credential_in_a_settings_file_is_masked_and_learnt(frame):
    value = "Tr0ub4dor/K7+x"
    assert Redactor().text(frame.format(value)) == frame.format(MASK)
    assert value in secrets_shown_in(json.dumps(frame.format(value)).encode()).values()


@pytest.mark.parametrize(
    "code",
    ["token = oauth2AccessToken;", "password: SecretStr\n", "token = utf8_to_b64(x)", "token: 2024-01-02", "token=1e5"],
)
def test_code_that_only_names_a_credential_stays(code):
    assert Redactor().text(code) == code
