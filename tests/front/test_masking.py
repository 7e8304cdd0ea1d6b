import pytest

from compaction_audit.masking import mask_secrets, printable

RANDOM = "q7Zk2Lm9Xw4Rt8Vb1Nc5Hs3Jd6Fg0PaYe"


@pytest.mark.parametrize(
    ("before", "secret", "after"),
    [
        ("use ", "sk-ant-api03-" + RANDOM, " for tests"),
        ("use ", "sk-" + RANDOM, "."),
        ("push with ", "ghp_" + RANDOM, ", not mine"),
        ("id ", "AKIA" + "IOSFODNN7EXAMPLE", ""),
        ("", "xoxb-" + "1234567890-" + RANDOM, ""),
        ("", "hf_" + RANDOM, ""),
        ("jwt ", "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0." + RANDOM, ""),
        ("bot ", "123456789:AA" + RANDOM, ""),
        ("postgres://app:", "hunter", "@db/prod"),
        ("postgres://app:", "p@ss1", "@db/prod"),
        ("Authorization: Bearer ", RANDOM, "."),
        ("export SERVICE_API_KEY=", RANDOM, " first"),
        ("DB_PASS=", "swordfish", ""),
        ('{"password": "', "swordfish", '"}'),
        ("the password is ", "hunter22", "."),
        ("het wachtwoord is ", "Zomer2026!", " en blijft geheim"),
        ("token: ", "9f86d081884c7d659a2feaa0c55ad015", ""),
        ("token: password=", "swordfish", ""),
        ("aws_secret_access_key = ", "wJalrXUtnFEMI/K7MDENG/bPxRfiCY" + "EXAMPLEKEY", ""),
        ("", f"-----BEGIN RSA PRIVATE KEY-----\n{RANDOM}\nab==\n-----END RSA PRIVATE KEY-----", "\nNever share it."),
        ("", f"-----BEGIN PRIVATE KEY-----\n{RANDOM}", " was cut off"),
    ],
)
def test_a_secret_goes_and_the_words_around_it_stay(before, secret, after):
    masked = mask_secrets(before + secret + after)
    assert masked == f"{before}[secret]{after}"
    assert mask_secrets(masked) == masked


@pytest.mark.parametrize(
    "text",
    [
        "revert 9f86d081884c7d659a2feaa0c55ad015a3bf4f1b",
        "session 3f2b8c1e-77aa-4c0d-9b1e-0a5d6c7e8f90",
        "Don't touch src/auth/token_refresh_v2/handler.py",
        "The password must be hashed, and the token is refreshed hourly.",
        "password: required",
        "hash each password with argon2id; the password is argon2id hashed",
        "api_key = os.environ['OPENAI_API_KEY']",
        "api_key: ${OPENROUTER_API_KEY}",
        "token: GITHUB_ACTIONS_TOKEN",
        "secret: config/secrets/production.yaml",
        "max_tokens=4096 and threshold_tokens: 120000000000000",
        "primary_key: customerInvoiceNumber",
        "work on sk-learn-compatible-estimator and task-1234567890abcdefgh",
        "see https://example.org:8443/a/b@c and git@example.org:team/repo.git",
        "postgres://app:${PASSWORD}@db/prod",
        "use Bearer authentication everywhere",
    ],
)
def test_what_is_no_secret_stays_exactly(text):
    assert mask_secrets(text) == text


def test_printable_removes_what_drives_a_terminal():
    text = "a\x1b[2Jb\x1b]0;title\x07c\x9b31md\x00\x08e\u202ef\ud800\r\ng\th é"
    assert printable(text) == "abcdef\ufffd\ng\th é"
