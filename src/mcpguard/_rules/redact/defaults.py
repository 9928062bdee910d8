"""What counts as a secret when a policy does not say."""

_PRIVATE_KEY = r"[A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"

_TOKENS = (
    r"eyJ[A-Za-z0-9_-]{8,}\.eyJ[A-Za-z0-9_-]{2,}\.[A-Za-z0-9_-]*",  # JSON Web Token
    r"[Bb]earer [A-Za-z0-9._~+/-]{20,}=*",
    r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",  # AWS
    r"gh[opsur]_[A-Za-z0-9]{36,}|github_pat_[A-Za-z0-9_]{22,}",
    r"glpat-[A-Za-z0-9_-]{20,}",  # GitLab
    r"(?:xox[abeprs]|xapp)-[0-9][A-Za-z0-9-]{9,}",  # Slack
    r"sk-(?:(?:ant|proj|svcacct|admin|or)-[A-Za-z0-9_-]{20,}|[A-Za-z0-9]{20,})",  # model vendors
    r"[rs]k_(?:live|test)_[A-Za-z0-9]{16,}",  # Stripe
    r"AIza[A-Za-z0-9_-]{35,}|ya29\.[A-Za-z0-9_-]{20,}",  # Google
    r"(?:npm|hf)_[A-Za-z0-9]{34,}|pypi-AgE[A-Za-z0-9_-]{50,}",
)
# A colour code or a URL's escape ends in a letter or digit. RE2 cannot look behind, so it goes too.
_WORD_START = r"\b|\x1b?\[[0-9;]*[mK]|%[0-9A-Fa-f]{2}"

PATTERNS = (
    rf"-----BEGIN {_PRIVATE_KEY}(?s:.*?)(?:-----END {_PRIVATE_KEY}|\z)",  # also one cut short
    f"(?:{_WORD_START})(?:{'|'.join(_TOKENS)})",
)

KEY_EDGE = f"-----(BEGIN|END) {_PRIVATE_KEY}"
"""The first or last line of a private key."""

# Tokens are listed by kind, so that `nextPageToken` and its many relatives are spared.
_TOKEN_KINDS = "access|refresh|id|auth|session|security|bearer|api|bot|private|github|gh|npm|hf"

NAME_ENDINGS = (
    "password|passwd|passphrase|secret|authorization|cookie"
    "|(?:api|private|secret|secret[_-]?access|signing|encryption)[_-]?key"
    f"|(?:{_TOKEN_KINDS})[_-]?token"
)
"""A string is a secret under a name that ends so, in any case."""

WHOLE_NAMES = "token"
