"""Each tool's set-up and usual work. The work is done three times, with $N counting, and builds on the time before."""

from typing import NamedTuple


class Scenario(NamedTuple):
    setup: str  # Runs outside, and has the index's $TOKEN, also $ESCAPED for an address.
    work: str
    prints: str  # The end of what the third time prints.
    path: tuple[str, ...] = ()  # Folders in $MOH_TOOLS.
    socket: str = ""  # In the home, for `sandbox.sockets`.
    cleanup: str = ""


_COMMIT = "echo $N >file$N; git add -A; git commit -qm $N"
_IMPORT = '-c "import $(seq -s, -f dep%g $N)"'
_REQUIRE = "$(seq -f '-r dep%g' $N) -e 0"
_ALL = "dep1\ndep2\ndep3\n"
_PACKAGE = """echo '{"name": "app", "version": "1.0.0", "license": "MIT"}' >package.json"""
_NPMRC = f"""{_PACKAGE}; npm config set registry=https://index.test/ //index.test/:_authToken=$TOKEN \
    cafile=$SSL_CERT_FILE audit=false update-notifier=false fetch-retries=0"""
_NETRC = 'echo "machine index.test login me password $TOKEN" >~/.netrc; chmod 600 ~/.netrc'
_PYPROJECT = r"""printf '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"\n' >pyproject.toml"""

SCENARIOS = {
    "git-lfs": Scenario(
        "git lfs install; git lfs track 'file*'; git init -q --bare .git/far; git remote add origin file://$PWD/.git/far",
        f"""{_COMMIT}; git push -qu origin main >&2; rm file*; git checkout -q .; git lfs fsck
        git show HEAD:file$N; find .git/far/lfs/objects -type f | wc -l; cat file*""",
        "3\n1\n2\n3\n",
    ),
    "ssh-signing": Scenario(
        """mkdir ~/.ssh; ssh-keygen -qt ed25519 -N '' -f ~/.ssh/id; echo "* $(cat ~/.ssh/id.pub)" >~/.ssh/signers
        ssh-agent -a $SSH_AUTH_SOCK >~/agent.sh; ssh-add ~/.ssh/id
        git config --global gpg.format ssh; git config --global user.signingKey ~/.ssh/id.pub
        git config --global commit.gpgSign true; git config --global gpg.ssh.allowedSignersFile ~/.ssh/signers""",
        f"{_COMMIT}; git tag -sm $N v$N; git tag -v v1 >&2; git log --format=%G?",
        "G\nG\nG\n",
        socket="agent",
        cleanup=". ~/agent.sh; ssh-agent -k",
    ),
    "gpg-signing": Scenario(
        """gpg --batch --passphrase '' --quick-gen-key 'Test <test@example.invalid>' ed25519; gpg -k
        git config --global commit.gpgSign true""",
        f"{_COMMIT}; git tag -sm $N v$N; git tag -v v1 >&2; git log --format=%G?",
        "G\nG\nG\n",
        socket=".gnupg/S.gpg-agent",
        cleanup="gpgconf --kill gpg-agent",
    ),
    "pre-commit": Scenario(
        r"""git init -q ~/hooks; cd ~/hooks; printf '#!/bin/sh\n! grep bad "$@"\n' >check; chmod +x check
        echo '[{id: check, name: check, entry: check, language: script}]' >.pre-commit-hooks.yaml
        git add -A; git commit -qm hooks; git tag v1; cd -
        echo "repos: [{repo: $HOME/hooks, rev: v1, hooks: [{id: check}]}, {repo: local, hooks: [{id: own, name: own,
          entry: python -m dep1, language: python, additional_dependencies: [dep1]}]}]" >.pre-commit-config.yaml
        export PIP_INDEX_URL=https://me:$ESCAPED@index.test/simple PIP_NO_BUILD_ISOLATION=0
        pre-commit install --install-hooks""",
        f"""echo bad >file$N; git add -A; git commit -qm bad || echo refused
        {_COMMIT}; pre-commit run --all-files; git log --format=%s""",
        "Passed\n3\n2\n1\n",
        path=("python/bin",),
    ),
    "husky": Scenario(
        f"""{_NPMRC}; echo node_modules >.gitignore; npm install -D $MOH_TOOLS/husky-*.tgz; npx husky init
        echo '! grep bad file*' >.husky/pre-commit; npm install; git add -A; git commit -qnm 0""",
        f"""npm install >&2; echo bad >file$N; git add -A; git commit -qm bad || echo refused
        {_COMMIT}; git log --format=%s""",
        "refused\n3\n2\n1\n0\n",
    ),
    "pip": Scenario(
        """python3 -m venv .venv; .venv/bin/pip config --user set global.disable-pip-version-check true
        .venv/bin/pip config --user set global.index-url https://me:$ESCAPED@index.test/simple""",
        f". .venv/bin/activate; pip install dep$N >&2; pip freeze; python {_IMPORT}",
        _ALL,
    ),
    "uv": Scenario(
        rf"""{_PYPROJECT}; {_NETRC}; mkdir -p ~/.config/uv
        printf '[[index]]\nurl = "https://index.test/simple"\ndefault = true\n' >~/.config/uv/uv.toml; uv sync""",
        f"uv add dep$N; uv sync --locked; cat uv.lock; uv run python {_IMPORT}",
        _ALL,
        path=("python/bin",),
    ),
    "poetry": Scenario(
        f"""{_PYPROJECT}; poetry config keyring.enabled false; poetry source add corp https://index.test/simple/
        poetry config repositories.corp https://index.test/simple/; poetry config http-basic.corp me $TOKEN
        poetry config virtualenvs.in-project true; poetry install --no-root""",
        f"poetry add dep$N >&2; poetry check --lock >&2; cat poetry.lock; poetry run python {_IMPORT}",
        _ALL,
        path=("python/bin",),
    ),
    "poetry-in-home": Scenario(
        f"""{_PYPROJECT}; poetry config keyring.enabled false; poetry source add corp https://index.test/simple/
        poetry config http-basic.corp me $TOKEN; poetry add dep1 dep2 dep3""",
        f"poetry install --no-root; poetry run python {_IMPORT}",
        _ALL,
        path=("python/bin",),
    ),
    "conda": Scenario(
        f"""{_NETRC}; echo "channels: [https://index.test/conda]" >~/.condarc
        printf 'name: app\\ndependencies: [dep4]\\n' >environment.yml; conda env create; conda create -yp ./env""",
        """conda run -n app sh -c 'cat $CONDA_PREFIX/share/dep4'
        conda install -qyp ./env dep$N >&2
        cat env/share/*""",
        f"dep4\n{_ALL}",
        path=("conda/condabin",),
    ),
    "npm": Scenario(
        f"{_NPMRC}; npm install dep4",
        f"npm install dep$N >&2; npm ci >&2; cat package-lock.json; node {_REQUIRE}",
        _ALL,
    ),
    "pnpm": Scenario(
        f"{_NPMRC}; pnpm add dep4",
        f"pnpm add dep$N >&2; pnpm install --frozen-lockfile >&2; cat pnpm-lock.yaml; node {_REQUIRE}",
        _ALL,
        path=("node/bin",),
    ),
    "yarn-1": Scenario(
        f"{_NPMRC}; echo always-auth=true >>~/.npmrc; yarn config set registry https://index.test/; yarn add dep4",
        f"yarn add dep$N >&2; yarn install --frozen-lockfile >&2; cat yarn.lock; node {_REQUIRE}",
        _ALL,
        path=("node/bin",),
    ),
    "yarn-berry": Scenario(
        f"""{_PACKAGE}; set() {{ yarn config set --home "$@"; }}; set enableTelemetry false; set npmAlwaysAuth true
        set npmRegistryServer https://index.test; set npmAuthToken $TOKEN; yarn add dep4""",
        # What the other side installed must run as it is.
        f"""yarn node -r dep4 -e 0; [ $N = 1 ] || yarn node -r dep$((N - 1)) -e 0
        yarn add dep$N >&2; yarn install --immutable >&2; cat yarn.lock; yarn node {_REQUIRE}""",
        _ALL,
        path=("berry/bin",),
    ),
    "cargo": Scenario(
        r"""mkdir ~/.cargo; printf '[registries.corp]\nindex = "sparse+https://index.test/"
        credential-provider = "cargo:token"\n' >~/.cargo/config.toml; echo $TOKEN | cargo login --registry corp
        cargo init --name app; cargo add --registry corp dep4; cargo build""",
        """cargo add --registry corp dep$N
        echo "fn main() { $(seq -f 'println!("{}", dep%g::NAME);' $N) }" >src/main.rs
        cat Cargo.lock; cargo run""",
        _ALL,
        path=("rust/bin",),
    ),
    "go": Scenario(
        f"""{_NETRC}; go env -w GOPROXY=https://index.test GONOSUMDB=corp.test GOFLAGS=-modcacherw
        go mod init app; echo 'package main; func main() {{}}' >main.go""",
        """echo "package main; import _ \\"corp.test/dep$N\\"" >use$N.go; go get corp.test/dep$N@v1.0.0
        go mod verify; cat go.sum; go build; ./app""",
        _ALL,
    ),
    "maven": Scenario(
        """mkdir -p ~/.m2 src/main/java; echo '<settings><mirrors><mirror><id>corp</id><mirrorOf>*</mirrorOf>
        <url>http://mirror.test/</url></mirror></mirrors></settings>' >~/.m2/settings.xml
        plugin() { echo "<plugin><artifactId>maven-$1-plugin</artifactId><version>$(
            ls /usr/share/maven-repo/org/apache/maven/plugins/maven-$1-plugin | head -1)</version></plugin>"; }
        echo "<project><modelVersion>4.0.0</modelVersion><groupId>corp</groupId><artifactId>app</artifactId>
        <version>1</version><properties><maven.compiler.source>11</maven.compiler.source>
        <maven.compiler.target>11</maven.compiler.target></properties>
        <build><plugins>$(plugin resources; plugin compiler; plugin jar)</plugins></build></project>" >pom.xml
        mvn -q compile""",
        """echo "class C$N { public static void main(String[] a) { System.out.println($N); } }" >src/main/java/C$N.java
        mvn -q -o compile >&2; mvn -q jar:jar >&2; for n in $(seq $N); do java -cp target/app-1.jar C$n; done""",
        "1\n2\n3\n",
    ),
    "playwright": Scenario(
        """mkdir node_modules; cp -r $MOH_TOOLS/node/lib/node_modules/playwright-core node_modules
        export PLAYWRIGHT_DOWNLOAD_HOST=http://mirror.test
        node node_modules/playwright-core/cli.js install --only-shell chromium
        cat >look.js <<'END'
        const server = require("http").createServer((_, reply) => reply.end(`<h1>page ${process.argv[2]}</h1>`));
        server.listen(0, "127.0.0.1", async () => {
          const browser = await require("playwright-core").chromium.launch(), page = await browser.newPage();
          await page.goto(`http://127.0.0.1:${server.address().port}`);
          await page.screenshot({path: `${process.argv[2]}.png`});
          console.log(await page.textContent("h1"));
          await browser.close(); server.close();
        });\nEND""",
        "node look.js $N",
        "page 3\n",
    ),
    "postgresql": Scenario(
        "$(pg_config --bindir)/initdb --no-sync data",
        """PATH=$(pg_config --bindir):$PATH; export PGDATA=data PGHOST=127.0.0.1 PGDATABASE=postgres
        pg_ctl start -l log -o "-k $PWD -F" >&2; trap 'pg_ctl stop >&2' EXIT
        psql -qc "create table if not exists t (n int); insert into t values ($N)"
        pg_dump -f dump; psql -Atc 'table t'""",
        "1\n2\n3\n",
    ),
    "redis": Scenario(
        r"printf 'bind 127.0.0.1\nappendonly yes\n' >redis.conf",
        """redis-server redis.conf >&2 & until [ "$(redis-cli ping)" = PONG ]; do kill -0 $!; sleep 0.05; done
        redis-cli rpush list $N; redis-cli save; redis-cli lrange list 0 -1; redis-cli shutdown; wait $!""",
        "1\n2\n3\n",
    ),
}
