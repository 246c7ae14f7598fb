"""Finds credentials in text, data and environments, and puts markers in their place.

Every handoff passes through here. So each search starts from a literal, which `re` finds fastest, and runs only
if the text holds that literal. No stretch of text is scanned more than a fixed number of times.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

MARKER = re.compile(r"\[secret:[0-9a-f]{4,16}\]")

_Span = tuple[int, int]
_compiled = cache(re.compile)


def redact(text: str) -> str:
    """Replace each secret with a marker such as `[secret:1a2b3c4d]`, which is the same in every process.

    Clean or already redacted text comes back unchanged, JSON stays valid and no line is added or lost.
    """
    spans = _spans(text)
    if not spans:
        return text
    markers = _markers(text, spans)
    parts, done = [], 0
    for start, end in spans:
        parts += text[done:start], markers[text[start:end]]
        done = end
    return "".join(parts) + text[done:]


def find_secrets(text: str) -> dict[str, str]:
    """Map each marker that `redact(text)` writes to its secret. Putting them back gives exactly `text`."""
    return {marker: secret for secret, marker in _markers(text, _spans(text)).items()}


def redact_data(value: Any, name: str = "") -> Any:
    """Copy a JSON value for export: no secrets, nothing under a secret's name, and `~` for the home directory.

    `name` is the key that the value was found under.
    """
    if isinstance(value, Mapping):
        return {redact_data(key): redact_data(item, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_data(item, name) for item in value]
    if isinstance(value, str):
        value = redact(_without_home(value))
        if _is_secret(_kind(name), value):
            value = _marker(value)
        # Nothing is restored from an export, so it need not tell guessable secrets apart.
        return _compiled(r"\[secret:(?:[0-9a-f]{4}|[0-9a-f]{16})\]").sub(_ANONYMOUS, value)
    return _ANONYMOUS if type(value) is int and _kind(name) == "password" else value


def without_secrets(env: Mapping[str, str]) -> dict[str, str]:
    """Copy an environment for a subprocess, leaving out whatever is named or shaped like a credential."""
    named = _compiled(_CREDENTIAL_VARIABLE).search
    kept = {name: value for name, value in env.items() if not named(name.upper()) and not _spans(value)}
    if any(name.startswith("GIT_CONFIG_VALUE_") for name in env.keys() - kept.keys()):
        kept.pop("GIT_CONFIG_COUNT", None)  # Git refuses to start if a counted setting is missing.
    return kept


# Broader than the names below: a variable too few costs less than a damaged line of code.
_CREDENTIAL_VARIABLE = (
    r"(?:KEYS?|TOKEN|SECRETS?|PASSW(?:OR)?DS?|PASSPHRASE|CREDENTIALS?|COOKIES?|AUTHORIZATION|.(?<!^OLD)PWD)[_\d]*$"
    r"(?<!CONFIG_KEY_\d)(?<!CONFIG_KEY_\d\d)"
    r"|(?:^|_)(?:SECRET|PASSWORD|PASS|PAT|JWT|DSN|CREDS|API_?KEY|ACCESS_KEY|PRIVATE_KEY|AUTH)(?:_|$)"
    r"|_TOKEN_(?!LIMIT|BUDGET|COUNT)|^OP_SESSION|^BW_SESSION|^OTEL_\w+_HEADERS$"
)


def _without_home(text: str) -> str:
    home = os.path.expanduser("~").rstrip("/\\")  # noqa: PTH111 - Path.home() raises for a user without one
    if not home or home not in text:
        return text
    return _compiled(rf"(?:(?<![\w.~-])|(?<=\\[nrt])){re.escape(home)}(?![\w-]|\.\w)").sub("~", text)


# Markers

_ANONYMOUS = "[secret:0000]"


def _marker(secret: str, digits: int = 0) -> str:
    """A marker is a hash without a key, so it can be used to test guesses.

    A secret short enough to guess therefore gives away only 16 bits: one wrong guess in 65,536 fits as well.
    """
    from hashlib import sha256

    digest = sha256(b"stretto:" + secret.encode(errors="surrogatepass")).hexdigest()
    return f"[secret:{digest[: digits or (4 if len(secret) < 20 else 8)]}]"


def _markers(text: str, spans: Iterable[_Span]) -> dict[str, str]:
    """Map secrets to markers. All that would share one get long ones, so none can be restored as another."""
    markers = {secret: _marker(secret) for secret in {text[start:end]: None for start, end in spans}}
    uses = Counter([*markers.values(), *MARKER.findall(text)])
    return {secret: marker if uses[marker] == 1 else _marker(secret, 16) for secret, marker in markers.items()}


def _spans(text: str) -> list[_Span]:
    """Where the secrets are, in order and without overlaps."""
    found: list[_Span] = []
    for anchor in _PREFIXES:
        if anchor in text and _token_pattern(anchor).search(text):
            found += _tokens(text, anchor)
    if "-" in text and "PRIVATE KEY" in text:
        found += _private_keys(text)
    if "@" in text:
        found += _url_passwords(text)
    if ":" in text or "=" in text:
        # Lowering other text could change its length.
        lowered = text.lower() if text.isascii() else text.encode("ascii", "replace").decode().lower()
        for word in _NAME_WORDS:
            if word in lowered:
                found += _assigned(text, lowered, word)
    if not found:
        return found
    merged: list[_Span] = []
    for start, end in sorted(found):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


# Secrets known by their shape

# Tokens' prefixes, by the character in them that the search starts from.
_PREFIXES = {
    "_": "ghp_|gho_|ghu_|ghs_|ghr_|github_pat_|hf_|gsk_|npm_|r8_|whsec_|shpat_|shpss_|dop_v1_|lin_api_|ntn_|sbp_|lsv2_"
    "|pcsk_|sk_|rk_live_|rk_test_",
    "-": "sk-|xai-|pplx-|csk-|nvapi-|tvly-|pypi-|glpat-|glrt-|gldt-|xoxb-|xoxp-|xoxa-|xoxs-|xapp-|GOCSPX-|SECRET-KEY-",
    "I": "AKIA|ASIA|AIza",
    "J": "eyJ",
    "G": "SG.",
    "9": "ya29.",
    "B": "Bearer ",
    "/": "hooks.slack.com/services/",
}
_TOKEN_BODY = {"B": r"[\w.~+/-]{16,}+=*", "/": r"[\w/]{16,}"}
_RANDOM = r"(?<![A-Za-z0-9])(?=[A-Za-z]*+\d|[A-Za-z]{20}|[a-z]*+(?:[A-Z]++[a-z]{1,2}+){3})[A-Za-z0-9]{10}"


@cache
def _token_pattern(anchor: str) -> re.Pattern[str]:
    """Matches from the anchor to a token's end. The one group that took part is the prefix up to the anchor."""
    choices = []
    for prefix in _PREFIXES[anchor].split("|"):
        rest = prefix.partition(anchor)[2]
        head = re.escape(prefix.removesuffix(rest))
        word_start = rf"(?:(?<![A-Za-z0-9\\]{head})|(?<=\\[nrt]{head})|(?<=%\w\w{head}))"
        choices.append(rf"(?<=({head})){word_start}{re.escape(rest)}")
    body = _TOKEN_BODY.get(anchor, r"[\w-]{16,}+(?:\.[\w-]{2,}+)*+" if anchor in "JG9" else r"[\w-]{16,}")
    return re.compile(rf"{anchor}(?=[\w./+~-]{{5}}.[\w./+~-]{{10}})(?:{'|'.join(choices)})(?P<body>{body})", re.ASCII)


def _tokens(text: str, anchor: str) -> Iterator[_Span]:
    for match in _token_pattern(anchor).finditer(text):
        body = match["body"]
        if anchor == "J" and body.count(".") < 2:  # Any JSON in base64 starts like a JWT.
            continue
        if not _compiled(_RANDOM).search(body) and not (body.isalnum() and body.isupper()):
            continue
        start = next(match.start(group) for group, head in enumerate(match.groups(), 1) if head)
        yield match.start("body") if anchor in _TOKEN_BODY else start, match.end()


# The lines of a key may be quoted, escaped, indented or numbered. Each gets a marker of its own.
_KEY_LINE = r"""(?xs)
    (?: (?!-----) (?:\\[^u]|\\u....|[^\\]) ){0,200}?
    ( [A-Za-z0-9/] (?:
        (?: [A-Za-z0-9+/=] | \\/ ){31,}+
      | [A-Za-z0-9+/=]{3,30}+ (?= [ "',+]{0,4} (?: \r?\n [^\n]{0,100}? | (?:\\{1,2}[rn]){1,2} [\s"'+]{0,40} | \  ) -----END )
    ) )
"""


def _private_keys(text: str) -> Iterator[_Span]:
    for header in _compiled(r"-----BEGIN[ A-Z0-9]{1,20}PRIVATE KEY(?: BLOCK)?-----").finditer(text):
        position = header.end()
        while line := _compiled(_KEY_LINE).match(text, position):
            if position == header.end() and len(line[1]) < 32:
                break
            yield line.span(1)
            position = line.end()


def _url_passwords(text: str) -> Iterator[_Span]:
    for match in _compiled(r"""://[^\s/:"\\\[]*+:(?!\d+[?#,])([^\s/"\\]+)@""").finditer(text):
        if _is_secret("password", match[1]):
            yield match.span(1)


# Secrets known by their name

_NAME_WORDS = ("key", "token", "secret", "pass", "pwd", "auth", "credential")

# What a name promises, tried in order on its snake_case form.
_KINDS = r"""(?x)
    (?P<password> (?: pass_?(?:word|wd|phrase) | (?:^|_)(?:db|smtp|mail|user|admin|root|redis|mysql|pg|ftp|auth)_?(?:pass|pwd) ) $ )
  | (?P<header> (?:^|_)authorization $ )
  | (?P<credential> (?: secret | secret_key_base | access_key_id | key_data
      | (?:api|access|secret|private|signing|encryption|master|license|auth|account|app|subscription|service)_?key
      | (?:api|access|auth|refresh|bearer|bot|session|secret|private|github|gitlab|gh|npm|slack|hf|vault)_?token ) $ )
  | (?P<maybe> (?: token | (?:^|_)(?:pass|pwd|auth|credentials?) ) $ )
"""
_NOT_SECRET = r"(?i)(?:page|next|continuation|sync|progress|idempotency|public|publishable|cache|primary|sort)_?(?:token|key)$|^(?:old)?pwd$(?<=(?-i:D))"

_ASSIGNMENT = r"""(?x)
    \w{0,12}+ (?<![^a-z]s) (?P<close> \\?["'] \]? )?
    (?: :\ ?[a-z][\w.\[\]|\ ]{1,30}? (?=\ =\ ) )?   # a type
    (?P<sign> [ \t]{0,40}+ (?: := | => | \?= | =(?!=) | :(?!:) ) [ \t]{0,40}+ )
"""

# A value never splits an escape or runs past the end of the JSON string that holds it.
_VALUE = r"""(?x)
    [bru]? " (?![ \t]*[,:\]}]) (?P<double> (?: [^"\\\r\n] | \\. )++ ) "
  | [bru]? ' (?P<single> (?: [^'"\\\r\n] | \\[^\r\n] | "(?![ \t]*[,:\]}\r\n]) )++ ) '
  | \\" (?P<escaped> (?: [^"\\\r\n] | \\[^"\r\n] )++ ) \\"
  | (?! [\w.:>$@!?-]{0,80}+ [(\[<] | [a-z]{1,2}\\?["'] | [{*&|~-] )
    (?P<bare> (?: (?![&;,][\w-]{1,40}=) [^\s"'`\\] | \\[^\s"'nrt] )++ )
"""
_SCHEME = r"(?i)(?:bearer|basic|token|bot|api-?key|key|negotiate|ntlm|digest|oauth|aws4-hmac-sha256) +"

_PLACEHOLDER = r"""(?xi)
    \[secret: | \$\{ | \$\( | \{\{ | \{[\w.\[\]'"()]*\} | %\(\w+\) | \.\.\. | … | \*\*\* | xxxx
  | ^ (?: \$[a-z_][a-z_.:]*\d? | %\w+% | %[sr] | <.*> | \[.*\] | \W+ | (?:\\.)+ ) $
  | ^ (?: none|null|nil|true|false|yes|off|undefined|required|optional|empty|unset|unused|not.?needed|redacted|hidden
        | string|todo|test|example|dummy|fake|placeholder|change.?me|pass|passw(?:or)?d|pwd|secret|token|(?:api.?)?key ) $
  | ^ (?:sk-)? (?:your|insert|replace|enter)[-_ ] | [-_ ]here $
  | ^ (?-i: [A-Z]+ (?:_[A-Z]+)* _(?:KEY|TOKEN|SECRET|PASSWORD) ) $   # a variable's name
  | ^ (?: \.{0,2} | ~ ) (?-i: (?:/[a-z_.-]+){2} ) | ^ (?:https?|file|op|vault):// | ^ (?:env|arn):
"""
_TYPE = r"str|bytes|bool|boolean|number|text|object|unknown|float|u?int\d*|[ui]\d+|varchar|never|await|yield|lambda"


def _kind(name: str) -> str | None:
    """Whether a name promises a "password", a "header", a "credential", "maybe" a secret, or none."""
    name = name[-60:]
    if _compiled(_NOT_SECRET).search(name):
        return None
    words = _compiled(r"(?<=[a-z])(?=[A-Z])|[-. ]").sub("_", name).lower().rstrip("_0123456789")
    match = _compiled(_KINDS).search(words)
    kind = match.lastgroup if match else None
    if name.isupper() and "_" in name and kind in ("maybe", None):
        return "password" if words.endswith(("_pass", "_pwd")) else "maybe" if words.endswith("_key") else kind
    return kind


def _is_secret(kind: str | None, value: str) -> bool:
    """Whether a literal under a name of this kind is a secret, rather than a placeholder or a label."""
    if not kind or len(value) < (3 if kind == "password" else 6) or _compiled(_PLACEHOLDER).search(value):
        return False
    if kind == "header":
        scheme = _compiled(_SCHEME).match(value)
        return (
            _is_secret("credential", value[scheme.end() :].replace(" ", "")) if scheme else _is_secret("maybe", value)
        )
    if " " in value:
        return kind == "password" and not _compiled(r"(?i:pass)|^[A-Z][a-z]+ [a-z]|^ |[ :]$").search(value)
    if kind == "maybe":
        return bool(_compiled(r"\d[A-Za-z]|[A-Za-z]\d{3}|[A-Za-z]{20}").search(value))
    return True


def _assigned(text: str, lowered: str, word: str) -> Iterator[_Span]:
    done = 0
    for match in _compiled(_ASSIGNMENT.replace("(?x)", "(?x)" + word)).finditer(lowered):
        if match.start() < done:
            continue
        name_end = _compiled(r"\w*").match(lowered, match.start(), match.end()).end()
        before = text[max(name_end - 60, 0) : name_end]
        name = _compiled(r"(?:[\w-](?!\\))*").match(before[::-1])[0][::-1]
        kind = _kind(name)
        if not kind:
            continue
        position = match.end()
        if kind == "header" and (scheme := _compiled(r"""\\?["']?""" + _SCHEME[4:], re.I).match(text, position)):
            position, kind = scheme.end(), "header value"
        value = _compiled(_VALUE).match(text, position)
        if not value:
            continue
        start, end = value.span(value.lastgroup)
        if value.lastgroup == "bare":
            done = end
            end = start + len(value["bare"].rstrip(",;.)]}"))
            if kind != "header value" and (
                (match["close"] and ":" in match["sign"])
                or _is_code(before.removesuffix(name), name, match["sign"], text[start:end], text[end : end + 3])
            ):
                continue
        if _is_secret(kind, text[start:end]):
            yield start, end


def _is_code(before: str, name: str, sign: str, value: str, after: str) -> bool:
    """Whether an unquoted value is a variable, a type or prose, rather than a setting in an env, INI or YAML file."""
    if name.isupper() and sign == "=" and after[:1] not in (",", ")"):
        return False
    if _compiled(rf"{_TYPE}|[A-Za-z_]\w*+(?:\??\.[A-Za-z_][A-Za-z_]*+\d{{0,3}})++!?|\d{{1,3}}|0x\w{{1,8}}").fullmatch(
        value
    ):
        return True
    ends_line = not after or after.startswith(("\n", "\r", "\\n", " #", "  #", '"'))
    if not _compiled(r"[^\W\d]+(?:-[^\W\d]+)*[:!?]?").fullmatch(value):  # More than a word.
        in_code = sign.startswith(" ") or not ends_line
        return in_code and value.isidentifier() and any(word in value.lower() for word in _NAME_WORDS)
    if not ends_line or _compiled(r"[A-Za-z,(] ?$(?<!\\n)").search(before.replace("\n", "\0")):
        return True
    if ":" in sign:
        return not name.isupper() and (not value.islower() or "_" in value)
    return "-" not in value and (sign != "=" or before[-1:] in (" ", "\t", "."))
