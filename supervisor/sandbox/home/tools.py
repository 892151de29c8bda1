"""What moh knows of package managers and build tools. Only data.

A relative path is a usual place in a home folder. Patterns match a setting's whole *name*: its variable, or its keys
joined by `_`, in upper case and with `_` for each run of other signs. An item of a list goes by its `name` or `id`.
"""

from msgspec import Struct


class PackageTool(Struct, frozen=True):
    files: dict[str, str] = {}  # Each with its format. `bin/node:etc/npmrc` lies in the prefix of that program.
    named_files: dict[str, str] = {}  # Variables that name a file, each with the file's format.
    variables: tuple[str, ...] = ()  # How their names begin, in upper case.
    # A credential is for the indexes whose setting has the same first group.
    index: str = "(?!)"
    login: str = "(?!)"
    has_one_default: bool = False  # Of the indexes whose group is empty, only the first counts.
    moves: dict[str, str] = {}  # Settings that move one of the usual places elsewhere.


TOOLS = (
    PackageTool(  # pip, pipx, pipenv, hatch and PDM
        files={
            **dict.fromkeys((".pip/pip.conf", ".config/pip/pip.conf", "/etc/pip.conf", "/etc/xdg/pip/pip.conf"), "ini"),
            **dict.fromkeys((".config/hatch/config.toml", ".config/pdm/config.toml"), "toml"),
        },
        named_files={"PIP_CONFIG_FILE": "ini", "HATCH_CONFIG": "toml", "PDM_CONFIG_FILE": "toml"},
        variables=("PIP_", "PIPX_", "PIPENV_", "HATCH_", "PDM_", "VIRTUALENV_", "WORKON_HOME"),
        index=r"(?:PDM_)?(PYPI.*)_URL",
        login=r"(?:PDM_)?(PYPI.*)_PASSWORD",
        moves={
            "PIPX_HOME": ".local/share/pipx",
            "WORKON_HOME": ".local/share/virtualenvs",
            "HATCH_DATA_DIR|DIRS_DATA": ".local/share/hatch",
        },
    ),
    PackageTool(
        files=dict.fromkeys(
            (
                ".config/uv/uv.toml",
                ".local/share/uv/credentials/credentials.toml",
                "/etc/uv/uv.toml",
                "/etc/xdg/uv/uv.toml",
            ),
            "toml",
        ),
        named_files={"UV_CONFIG_FILE": "toml"},
        variables=("UV_",),
        index=r"(?:UV_DEFAULT_|UV_)?(?:INDEX|CREDENTIAL)_(.+?)(?:_URL|_SERVICE)?",
        login=r"(?:UV_INDEX|CREDENTIAL)_(.+)_(?:PASSWORD|TOKEN)",
        moves={"UV_PYTHON_INSTALL_DIR": ".local/share/uv/python", "UV_TOOL_DIR": ".local/share/uv/tools"},
    ),
    PackageTool(
        files=dict.fromkeys((".config/pypoetry/config.toml", ".config/pypoetry/auth.toml"), "toml"),
        variables=("POETRY_",),
        index=r"(?:POETRY_)?REPOSITORIES_(.+)_URL",
        login=r"(?:POETRY_)?HTTP_BASIC_(.+)_PASSWORD",
        moves={
            "POETRY_CONFIG_DIR": ".config/pypoetry",
            "(?:POETRY_)?CACHE_DIR": ".cache/pypoetry",
            "(?:POETRY_)?VIRTUALENVS_PATH": ".cache/pypoetry/virtualenvs",
        },
    ),
    PackageTool(
        files=dict.fromkeys(
            (
                *(".condarc", ".mambarc", ".conda/.condarc", ".conda/condarc", ".config/conda/.condarc"),
                *(".config/conda/condarc", "/etc/conda/.condarc", "/etc/conda/condarc", "bin/conda:.condarc"),
            ),
            "yaml",
        ),
        named_files={"CONDARC": "yaml", "MAMBARC": "yaml"},
        variables=("CONDA_", "MAMBA_"),
        moves={"(?:CONDA_)?ENVS_(?:DIRS|PATH)": ".conda/envs"},
    ),
    PackageTool(  # npm, pnpm, yarn 1, corepack and node-gyp
        files={
            **dict.fromkeys((".npmrc", ".config/pnpm/rc", "/etc/npmrc", "bin/node:etc/npmrc"), "npmrc"),
            ".config/pnpm/auth.ini": "npmrc",
            ".config/pnpm/config.yaml": "yaml",
            ".yarnrc": "yarnrc",
        },
        named_files=dict.fromkeys(
            ("NPM_CONFIG_USERCONFIG", "npm_config_userconfig", "NPM_CONFIG_GLOBALCONFIG", "npm_config_globalconfig"),
            "npmrc",
        ),
        variables=("NPM_CONFIG_", "PNPM_CONFIG_", "PNPM_HOME", "COREPACK_"),
        index=r"(?:P?NPM_CONFIG_)?(COREPACK_NPM_|)REGISTRY",
        login=r"(?:P?NPM_CONFIG_)?(COREPACK_NPM_|)(?:AUTH|AUTHTOKEN|TOKEN|PASSWORD)",
        has_one_default=True,
        moves={
            "PNPM_HOME": ".local/share/pnpm",
            "(?:P?NPM_CONFIG_)?STORE_?DIR": ".local/share/pnpm/store",
            "(?:NPM_CONFIG_)?DEVDIR": ".cache/node-gyp",
            "COREPACK_HOME": ".cache/node/corepack",
        },
    ),
    PackageTool(
        files={".yarnrc.yml": "yaml"},
        variables=("YARN_",),
        index=r"(?:YARN_)?(NPMSCOPES_.+_|)NPM_?REGISTRY_?SERVER",
        login=r"(?:YARN_)?(NPMSCOPES_.+_|)NPM_?AUTH_?(?:TOKEN|IDENT)",
        has_one_default=True,
        moves={"(?:YARN_)?GLOBAL_?FOLDER": ".yarn/berry"},
    ),
    PackageTool(
        files=dict.fromkeys((".bunfig.toml", ".config/.bunfig.toml"), "toml"),
        variables=("BUN_CONFIG_", "BUN_INSTALL"),
        index=r"(INSTALL_.+(?=_URL)|BUN_CONFIG)_(?:URL|REGISTRY)",
        login=r"(INSTALL_.+|BUN_CONFIG)_(?:TOKEN|PASSWORD)",
    ),
    PackageTool(
        files=dict.fromkeys(
            (".cargo/config.toml", ".cargo/config", ".cargo/credentials.toml", ".cargo/credentials"), "toml"
        ),
        variables=(
            "CARGO_",
            "RUSTC_WRAPPER",
            "RUSTDOCFLAGS",
            "RUST_BACKTRACE",
            "RUSTUP_DIST_SERVER",
            "RUSTUP_UPDATE_ROOT",
        ),
        index=r"(?:CARGO_)?REGISTRIES_(.+)_INDEX",
        login=r"(?:CARGO_)?REGISTRIES_(.+)_TOKEN",
        moves={"CARGO_HOME": ".cargo"},
    ),
    PackageTool(
        files={".config/go/env": "pairs"},
        named_files={"GOENV": "pairs"},
        variables=(
            *(
                "GOPROXY",
                "GOPRIVATE",
                "GONO",
                "GOSUMDB",
                "GOINSECURE",
                "GOVCS",
                "GOFLAGS",
                "GOPATH",
                "GOMODCACHE",
                "GOCACHE",
                "GOBIN",
                "GOTMPDIR",
            ),
            *(
                "GOOS",
                "GOARCH",
                "GOAMD64",
                "GOARM",
                "GOTOOLCHAIN",
                "GOEXPERIMENT",
                "GOWORK",
                "GO111MODULE",
                "GODEBUG",
                "GOMAXPROCS",
                "CGO_",
            ),
        ),
        moves={"GOPATH": "go", "GOMODCACHE": "go/pkg/mod"},
    ),
    PackageTool(
        files=dict.fromkeys(
            (".m2/settings.xml", ".m2/toolchains.xml", "/etc/maven/settings.xml", "bin/mvn:conf/settings.xml"), "xml"
        ),
        variables=("MAVEN_OPTS", "MAVEN_ARGS", "MVNW_"),
        index=r".*_(?:MIRROR|REPOSITORY|PLUGINREPOSITORY)_(.+)_URL",
        login=r"SETTINGS_SERVERS_SERVER_(.+?)_(?:PASSWORD|CONFIGURATION_HTTPHEADERS_.+_VALUE)",
        moves={"SETTINGS_LOCALREPOSITORY": ".m2/repository"},
    ),
    PackageTool(
        files={".gradle/gradle.properties": "properties"},
        variables=("GRADLE_OPTS", "GRADLE_USER_HOME", "ORG_GRADLE_PROJECT_"),
        index=r"(?:ORG_GRADLE_PROJECT_)?(.+?)_?URL",
        login=r"(?:ORG_GRADLE_PROJECT_)?(.+?)_?(?:PASSWORD|TOKEN)",
        moves={"GRADLE_USER_HOME": ".gradle"},
    ),
    PackageTool(
        files={".bundle/config": "yaml", ".gemrc": "yaml"},
        named_files={"BUNDLE_USER_CONFIG": "yaml"},
        variables=("BUNDLE_",),
        moves={"BUNDLE_USER_HOME": ".bundle"},
    ),
    PackageTool(  # What downloads browsers and hooks, and gh
        variables=(
            *(
                "PLAYWRIGHT_BROWSERS_PATH",
                "PLAYWRIGHT_DOWNLOAD",
                "PLAYWRIGHT_SKIP",
                "PUPPETEER_",
                "CYPRESS_CACHE_FOLDER",
            ),
            *("CYPRESS_INSTALL_BINARY", "CYPRESS_DOWNLOAD_", "PRE_COMMIT_HOME", "GH_CONFIG_DIR"),
        ),
        moves={
            "PLAYWRIGHT_BROWSERS_PATH": ".cache/ms-playwright",
            "PUPPETEER_CACHE_DIR": ".cache/puppeteer",
            "CYPRESS_CACHE_FOLDER": ".cache/Cypress",
            "PRE_COMMIT_HOME": ".cache/pre-commit",
            "GH_CONFIG_DIR": ".config/gh",
        },
    ),
    PackageTool(
        variables=("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"),
        moves={
            "XDG_CONFIG_HOME": ".config",
            "XDG_CACHE_HOME": ".cache",
            "XDG_DATA_HOME": ".local/share",
            "XDG_STATE_HOME": ".local/state",
        },
    ),
)
# Tools also look for these in each folder above the project.
SOUGHT_ABOVE = (".cargo/config.toml", ".cargo/config", ".npmrc", ".yarnrc", ".yarnrc.yml")
# Settings that are programs, in which no credential can be told from the rest.
SCRIPTS = (".gradle/init.gradle", ".gradle/init.gradle.kts", ".gradle/init.d", ".mavenrc")
# Tools must be able to write to these, also where the person lets in a folder above one.
WRITTEN = (
    *(
        f".cache/{name}"
        for name in ("pip", "uv", "pypoetry", "pipenv", "pnpm", "yarn", "node", "go-build", "pre-commit")
    ),
    *(".npm", ".yarn", ".bun/install", ".local/share/pnpm", ".local/share/uv", ".local/state/pnpm", ".conda/pkgs"),
    *(".cargo/registry", ".cargo/git", ".cargo/.package-cache", ".cargo/.package-cache-mutate", ".cargo/.global-cache"),
    *("go/pkg", ".config/go", ".m2/repository", ".gradle/caches", ".gradle/daemon", ".gradle/native", ".gradle/.tmp"),
)


class Installation(Struct, frozen=True):
    """Folders that are let in whole, but for credential files. The private home gets links to what is in them."""

    folder: str
    # A glob below it. `{hash}` is how Python's tools name a project's folder, and `{conda}` is the project's own word.
    trees: str = ""
    entries: str = ""  # A glob below each tree. The folders above these links are the private home's, and can grow.
    marks: tuple[str, ...] = ()  # Only for a project that has one of these files, if there may be very many entries.


INSTALLATIONS = (
    Installation(".cache/pypoetry/virtualenvs", "*-{hash}-py*"),
    Installation(".local/share/virtualenvs", "*-{hash}*"),
    Installation(".local/share/hatch/env/virtual", "*/{hash}", "*"),
    Installation(".conda/envs", "{conda}"),
    Installation(".local/lib", "python*/site-packages", "*"),
    Installation(".local/share/uv/python", entries="*"),
    Installation(".local/share/uv/tools", "*"),
    Installation(".local/share/pipx", "shared"),
    Installation(".local/share/pipx/venvs", "*"),
    Installation(".local/pipx", "shared"),
    Installation(".local/pipx/venvs", "*"),
    # Beside these lie browsers' profiles, with their cookies.
    *(Installation(".cache/ms-playwright", f"{name}*-[0-9]*") for name in ("chromium", "firefox", "webkit", "ffmpeg")),
    Installation(".cache/puppeteer", "*/linux*"),
    Installation(".cache/Cypress", "[0-9]*"),
    Installation(".cache/node/corepack", "v1", "*/*"),
    Installation(".cache/node/corepack", "lastKnownGood.json"),
    Installation(".cache/node-gyp", "[0-9]*"),
    Installation(".yarn/berry/cache", entries="*.zip", marks=(".yarnrc.yml", ".pnp.cjs")),
    Installation(".cargo/registry/cache", entries="*/*.crate", marks=("Cargo.toml",)),
    Installation(".cargo/registry/index", "*/config.json", marks=("Cargo.toml",)),
    Installation(".cargo/registry/index", "*/.cache", "[12]/*", marks=("Cargo.toml",)),
    Installation(".cargo/registry/index", "*/.cache", "*/*/*", marks=("Cargo.toml",)),
    Installation(".cargo/git/db", "*", marks=("Cargo.toml",)),
    Installation("go/pkg/mod/cache/download", entries="{module}/@v/*.[imz]*", marks=("go.mod",)),
    Installation(".m2/wrapper/dists", "*/*"),
    Installation(".gradle/wrapper/dists", "*/*", "*[!k]"),  # All but the `.lck` file, which is opened for writing.
    Installation(".gradle/wrapper/dists", "*/*", "*.ok"),
    Installation(".gradle/jdks", "*[!k]"),
    Installation(".gem/ruby", "*", "*/*"),
    Installation(".local/share/gem/ruby", "*", "*/*"),
)
