"""What counts as a secret when a policy does not say."""

_PRIVATE_KEY = r"[A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"

PATTERNS = (
    rf"-----BEGIN {_PRIVATE_KEY}(?s:.*?)(?:-----END {_PRIVATE_KEY}|\z)",  # also one cut short
    r"\beyJ[A-Za-z0-9_-]{8,}\.eyJ[A-Za-z0-9_-]{2,}\.[A-Za-z0-9_-]*",  # JSON Web Token
    r"\b[Bb]earer [A-Za-z0-9._~+/-]{20,}=*",
    r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b",  # AWS
    r"\bgh[opsur]_[A-Za-z0-9]{36,}|\bgithub_pat_[A-Za-z0-9_]{22,}",
    r"\bglpat-[A-Za-z0-9_-]{20,}",  # GitLab
    r"\b(?:xox[abeprs]|xapp)-[0-9][A-Za-z0-9-]{9,}",  # Slack
    r"\bsk-(?:(?:ant|proj|svcacct|admin|or)-[A-Za-z0-9_-]{20,}|[A-Za-z0-9]{20,})",  # model vendors
    r"\b[rs]k_(?:live|test)_[A-Za-z0-9]{16,}",  # Stripe
    r"\bAIza[A-Za-z0-9_-]{35,}|\bya29\.[A-Za-z0-9_-]{20,}",  # Google
    r"\b(?:npm|hf)_[A-Za-z0-9]{34,}|\bpypi-AgE[A-Za-z0-9_-]{50,}",
)

# Tokens are listed by kind, so that `nextPageToken` and its many relatives are spared.
_TOKEN_KINDS = "access|refresh|id|auth|session|security|bearer|api|bot|private|github|gh|npm|hf"

NAME_ENDINGS = (
    "password|passwd|passphrase|secret|authorization|cookie"
    "|(?:api|private|secret|secret[_-]?access|signing|encryption)[_-]?key"
    f"|(?:{_TOKEN_KINDS})[_-]?token"
)
"""A string is a secret under a name that ends so, in any case."""

WHOLE_NAMES = "token"
