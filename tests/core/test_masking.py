import random
import subprocess
import sys

import pytest

from compaction_audit.core import secret_shapes
from compaction_audit.core.masking import is_masked_form, mask_secrets, printable

RANDOM = "q7Zk2Lm9Xw4Rt8Vb1Nc5Hs3Jd6Fg0PaYe"
HEX = "9f86d081884c7d65" + "9a2feaa0c55ad015"
LONG = RANDOM * 3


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
        # Prose
        ("The password for the staging database is ", "Tr0ub4dor&3", ", keep it out of the logs."),
        ("I changed the admin password to ", "Winter2031", " yesterday."),
        ("The password was changed to ", "n3wOne!x", "."),
        ("My password's ", "hunter22", ""),
        ("Use ", "Kestrel#88", " as the password."),
        ("", "Kestrel88", " is my wifi password"),
        ("The password is ", "swordfish", "."),
        ("the passphrase is '", "purple otter rides again", "', do not print it"),
        ("Password: ", "marmalade", ""),
        ("Password:\n", "Kestrel88", "\nThanks"),
        ("What is the password? ", "Kestrel88", ""),
        ("user bob, pw ", "Kestrel88", ""),
        ("user: bob pass: ", "Kestrel88", ""),
        ("Log in with admin / ", "Kestrel88!", " and stay on staging."),
        ("credentials are deploy:", "Kestrel88", "."),
        ("The API key for the weather service is ", HEX, "."),
        ("my key is ", RANDOM, ""),
        ("The PIN is ", "0412", "."),
        ("the door code is ", "73914", ""),
        ("Pay with card ", "4111 1111 " + "1111 1111", " only."),
        ("CVC ", "737", ""),
        ("seed phrase: ", "maple otter ribbon candle orbit velvet anchor pepper lunar fabric tunnel walnut", "."),
        ("Sign in as tom@example.org with ", "Pl4typus#9", " and look around"),
        ("The password, which nobody else should get, is ", "Ot7er$lide", ""),
        ("I set the passphrase to ", "purple-otter-rides-again", "."),
        ("deploy's pass is ", "w4lnutTree", ""),
        ("backup code: ", "8841-2290", ""),
        ("JWT_SECRET=", "plainlettersonly", ""),
        # Dutch
        ("De code van het alarm is ", "5521", ""),
        ("De wifi-code is ", "Kaas4Ever22", ""),
        ("inloggen met wachtwoord '", "blauwe fiets", "'"),
        ("Het wachtwoord van de router is ", "Zonnebloem77", "."),
        ("Mijn wifiwachtwoord is ", "zonnebloem", "."),
        ("Gebruik ", "Fiets!2030", " als wachtwoord."),
        ("ww: ", "Fiets2030", ""),
        ("Het paswoord wordt ", "Fiets2030", ""),
        ("De pincode van mijn bankpas is ", "4821", "."),
        ("de kluiscode is ", "902211", ", niet doorgeven"),
        ("Inloggen kan met jan / ", "Fiets2030", ""),
        ("De API-sleutel voor de boekhouding is ", RANDOM, "."),
        ("De toegangscode is ", "55aa71", ""),
        # Addresses
        ("https://api.example.org/v1?api_key=", RANDOM, "&page=2"),
        ("https://maps.example.org/?q=x&key=", RANDOM, "&z=3"),
        ("https://files.example.org/a.pdf?X-Amz-Signature=", HEX, "&x=1"),
        ("https://x.example.org/b?sv=2024&sig=", RANDOM + "%3D", ""),
        ("https://example.org/login?user=a&password=", "swordfish", "&next=home"),
        ("git clone https://", HEX, "@example.org/team/repo"),
        ("redis://:", "swordfish", "@cache:6379"),
        ("Server=db;User Id=sa;Pwd=", "swordfish", ";"),
        # Headers
        ("authorization: bearer ", RANDOM, ""),
        ("Authorization: Basic ", "Ym9iOnN3b3Jk" + "ZmlzaDk5==", ""),
        ("Authorization: ", RANDOM, ""),
        ("Authorization: ApiKey ", RANDOM, ""),
        ("X-Api-Key: ", HEX, ""),
        ("Ocp-Apim-Subscription-Key: ", HEX, ""),
        ("Cookie: ", f"theme=dark; sid={RANDOM}", ""),
        # Commands and files
        ("curl -s -u bob:", "swordfish", " https://example.org"),
        ("mysql -u root -p", "swordfish", " shop"),
        ("sshpass -p ", "swordfish", " ssh host"),
        ("docker login -u bob -p ", "swordfish", ""),
        ("deploy --password ", "Kestrel88", " --force"),
        ("CREATE USER a IDENTIFIED BY '", "swordfish", "';"),
        ("ALTER ROLE a WITH PASSWORD '", "swordfish", "';"),
        ("<password>", "Kestrel88", "</password>"),
        ("//registry.example.org/:_authToken=", RANDOM, ""),
        ("AccountKey=", LONG[:86] + "==", ";EndpointSuffix=x"),
        # Shapes that only the library knows
        ("use ", "SK" + HEX, " to text"),
        ("use ", HEX + "-us" + "14", "."),
        ("use ", "sq0csp" + "-" + LONG[:43], ""),
        ("use ", "M" + LONG[:24] + ".Gh7xQ2." + LONG[:38], ""),
        ("use ", "glptt" + "-" + LONG[:40], ""),
        ("use ", "GR134" + "8941" + LONG[:20], ""),
        ("use ", "AKC" + LONG[:70], ""),
        ("use ", "ABIA" + "Q7ZK2LM9XW4RT8VB", ""),
        ("X=", "SK" + HEX, ""),
        # And those that it lacks
        ("use ", "acme" + "-" + HEX, ""),
        ("use ", "ACME" + "-" + RANDOM.upper(), ""),
        ("use ", LONG, ""),
        ("use ", "acme_live" + "_" + RANDOM, "."),
        ("use ", "SG" + f".{RANDOM[:22]}.{RANDOM}", ""),
        ("use ", "dapi" + HEX, ""),
        ("use ", "hvs" + "." + RANDOM, ""),
        ("use ", "dckr_pat" + "_" + RANDOM, ""),
        ("use ", "tskey" + "-auth-" + RANDOM, ""),
        ("use ", "lsv2" + f"_pt_{HEX}_0a1b2c3d4e", ""),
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
        "key: showReminderBeforeEachAppointment",
        "work on sk-learn-compatible-estimator and task-1234567890abcdefgh",
        "see https://example.org:8443/a/b@c and git@example.org:team/repo.git",
        "postgres://app:${PASSWORD}@db/prod",
        "use Bearer authentication everywhere",
        "The password is required.",
        "The password is wrong.",
        "The password is optional, the name is not.",
        "The password is stored in 1Password.",
        "The password for staging is in the vault.",
        "The password must be at least 12 characters.",
        "The password minimum is 12-character strings",
        "Never log the password, even in debug mode.",
        "password: string",
        f"Sign in with [secret] {HEX}",
        "Send the password reset link to jan2@example.org",
        "The password check moved to auth2.py",
        "Upgrade the password library to v4.2.1",
        "Use argon2id as the password hash.",
        'Show the error "Password is too short"',
        "All tests must pass: pytest3 first",
        "Make the tests pass before 2031-01-05.",
        "Run pwd before each command.",
        "See www.example.org/page2 for the bypass",
        "Het wachtwoord is verlopen.",
        "Het wachtwoord is geheim.",
        "Het wachtwoord staat in de kluis.",
        "Het wachtwoord is verplicht, de naam niet.",
        "De sleutel ligt onder de mat bij nummer 14.",
        "De postcode is 1234 AB.",
        "Het plafond is 38.000 euro.",
        "Maak het over naar NL91 ABNA 0417 1643 00, niet met de kaart.",
        "Pin numpy to 1.26.4",
        "pin 2024 as the year",
        "The LED pin is 13.",
        "The exit code is 1024.",
        "The token limit is 200000.",
        "The token budget for each request is 128k-per-window",
        "The primary key is 3f2b8c1e-77aa-4c0d-9b1e-0a5d6c7e8f90",
        "The cache key is build-linux-x64-node20-main",
        "The key is to keep functions short.",
        "The API key is in config/secrets/production.yaml",
        "The API key for tests is OPENAI_API_KEY_STAGING",
        "Authorization: Bearer $TOKEN",
        "Authorization: Bearer <your-token>",
        "Authorization: required for administrators",
        "Cookie: theme=dark; language=nl",
        "https://example.org/search?q=rules&page=2&code=NL",
        "https://example.org/commit/9f86d081884c7d659a2feaa0c55ad015a3bf4f1b",
        "ssh://deployment-service-account@example.org/repo",
        "curl -u $USER:$PASSWORD https://example.org",
        "mysql -u root -p shop",
        "mkdir -p build2/output && docker run -p 8080:80 app",
        "The login page is src/pages/login2.tsx",
        "Login runs on localhost:3000",
        "Order 4111 1111 1111 1112 was paid by card.",
        f"The call toolu_{RANDOM} charged price_{RANDOM}",
        "Keep test_getUserAccountByIdentifierAndName2 and rollout-2026-03-01T10-00-00-3f2b8c1e-77aa-4c0d",
        f"Serve main.{HEX}.js from commit-{HEX}, or {HEX * 2}",
        "The login broke with Issue#1234 and Tailwind@4, so drop Web3Auth!",
        "Open /login?method=S256&redirect_uri=app%3A%2F%2Fdone",
        "Only edit the sheet 1BxiMVs0XRA5nFMdKvBdBZjgmUUqptlbs74",
        "Keep APACHE2LICENSEHEADERS and getUserAccountByIdentifier2 as they are.",
        "The server is 203.0.113.7, the image sha256:" + HEX * 2,
    ],
)
def test_what_is_no_secret_stays_exactly(text):
    assert mask_secrets(text) == text


def test_printable_removes_what_drives_a_terminal():
    text = "a\x1b[2Jb\x1b]0;title\x07c\x9b31md\x00\x08e\u202ef\ud800\r\ng\th é"
    assert printable(text) == "abcdef\ufffd\ng\th é"


def test_the_library_is_not_loaded_for_text_without_a_random_word():
    text = f"Never push {HEX} to src/auth/token_refresh_handler.py in 3f2b8c1e-77aa-4c0d-9b1e-0a5d6c7e8f90"
    script = f"import sys, compaction_audit.core.masking as m; m.mask_secrets({text!r}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "detect_secrets" not in loaded


@pytest.mark.parametrize(
    ("masked", "matches"),
    [
        ("a b c", True),
        ("a [secret] c", True),
        ("[secret] b [secret]", True),
        ("a [secret] d", False),
        ("a b c[secret]", False),
    ],
)
def test_a_masked_text_is_known_by_what_is_left_of_it(masked, matches):
    assert is_masked_form(masked, "a b c") == matches


def test_looking_only_near_a_cue_finds_what_a_full_search_does(monkeypatch):
    labels = ["password", "PASS", "db_pass", "x-pass", "pwd", "www", "with toegangs-code", "met wachtzin", "wifi-code"]
    labels += ["encryption key", "API_KEY", "key", "primary key", "secret_key_base", "auth", "Token", "İ", "geheim"]
    links = ["=", ": ", " : ", " is ", " ", '": "', ' "', " of the router is "]
    values = ["Zomer2031!", "hunter22x", '"', "a8Fk2LmQ9zX4vB7nR1tY5uW3", "wrong", "\n", ". "]
    chance = random.Random(0)
    texts = ["".join(chance.choice(part) for part in (labels, links, values, " _") * 3) for _ in range(3000)]
    near = list(map(secret_shapes.find_secrets, texts))
    monkeypatch.setattr(secret_shapes, "_RULES", [rule._replace(at_cue=False) for rule in secret_shapes._RULES])
    assert sum(map(bool, near)) > 1000 and near == list(map(secret_shapes.find_secrets, texts))
