import pytest

from protocol.errors import classify_failure

FILTER_PAGE = "<html><h1>Blocked</h1>This site breaks the company's acceptable usage policy.</html>"


@pytest.mark.parametrize(
    ("status", "said", "error_class"),
    [
        (403, FILTER_PAGE, "auth"),
        (403, "model-x requires moderation on OpenAI. Your input was flagged for violence", "refusal"),
        (400, FILTER_PAGE, "setup"),
        (407, "Proxy Authentication Required", "setup"),
        (429, "Rate limit reached for tokens per minute. Limit 30000, Used 29900, Requested 402", "quota"),
        (429, "Too many requests: the maximum context length of this minute is used up", "quota"),
        (429, "Usage credits are required for this model", "setup"),
        (429, '{"type": "usage_not_included"}', "setup"),
        (400, "You're out of extra usage. Add more at the settings page", "setup"),
        (400, "The 'big' model is not supported when using Codex with a ChatGPT account.", "setup"),
        (400, "This request appears to violate our Usage Policy", "refusal"),
        (400, "prompt is too long: 404 tokens > 401 maximum", "overflow"),
        (401, "The model was not found in your usage policy", "auth"),
        (503, "authentication service is unavailable", "transport"),
    ],
)
@pytest.mark.parametrize(
    "quoted", [None, "API Error: {status} {said}", "{said} ({status})", "unexpected status {status}: {said}"]
)
def test_a_status_outranks_the_words(status, said, error_class, quoted):
    given = (quoted.format(status=status, said=said),) if quoted else (said, status)
    assert classify_failure(*given) == error_class


def test_a_number_in_the_words_is_no_status():
    assert classify_failure("Rate limit reached. Limit 30000, Used 29900, Requested 402") == "quota"
