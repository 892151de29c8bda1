"""Where a home keeps credentials. No `read` rule opens these to commands, and no remedy suggests opening them."""

from moh.supervisor.sandbox.home.tools import TOOLS

AGENTS = (".ssh", ".gnupg")  # Their keys can be used through an agent's socket.
LOGINS = (
    *AGENTS,
    *(".aws", ".azure", ".kube", ".docker", ".oci", ".config/gcloud", ".config/doctl", ".config/rclone", ".s3cfg"),
    *(".netrc", ".git-credentials", ".config/git/credentials", ".config/gh", ".config/glab-cli", ".config/hub"),
    *(".pypirc", ".gem/credentials", ".cargo/credentials", ".cargo/credentials.toml", ".m2/settings-security.xml"),
    *(".pgpass", ".my.cnf", ".vault-token", ".terraformrc", ".terraform.d/credentials.tfrc.json", ".env"),
    *(".password-store", ".local/share/keyrings", ".config/op", ".config/sops", ".cache/huggingface/token"),
    *(".mozilla", ".config/google-chrome", ".config/chromium", ".claude/.credentials.json", ".codex/auth.json"),
)
# Variables that name such a file or folder, or several.
LOGIN_VARIABLES = ("NETRC", "GNUPGHOME", "KUBECONFIG", "DOCKER_CONFIG", "AWS_SHARED_CREDENTIALS_FILE", "PGPASSFILE")
# Settings that may hold one. Commands get copies with the credentials taken out.
COPIED = (
    *(".gitconfig", ".config/git/config"),
    *(name for tool in TOOLS for name in tool.files if name.startswith(".")),
)
