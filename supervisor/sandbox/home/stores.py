"""Settings that moh adds for the tools whose stores cannot be served by links."""

import os
from collections.abc import Mapping
from urllib.parse import quote

import msgspec

from moh.policy.fence import Fence
from moh.supervisor.sandbox.home import formats
from moh.supervisor.sandbox.home.places import Places
from moh.supervisor.sandbox.textfile import read_text
from moh.supervisor.sandbox.toolchains import ReadablePaths

_OWN = "outside-the-sandbox"
_PNPM_STORE = ".local/share/pnpm/store"


def _device(path: str) -> int:
    return os.stat(path).st_dev if os.path.exists(path) else _device(os.path.dirname(path))


def _persons_pnpm_store(project: str, places: Places) -> str:
    """Unless it is told where, pnpm keeps its store on the project's file system."""
    store, top = places.outside(_PNPM_STORE), project
    if places.is_moved(_PNPM_STORE) or _device(store) == _device(project):
        return store
    while not os.path.ismount(top):
        top = os.path.dirname(top)
    return store if top == project else os.path.join(top, ".pnpm-store")


def for_pnpm(fence: Fence, places: Places, settings: Mapping[str, str]) -> dict[str, str]:
    """Files for the private home. Left to itself, pnpm would find that it cannot link to there, and use the project."""
    store, hook = f"{fence.private_home}/{_PNPM_STORE}", f"{fence.private_home}/.moh/pnpmfile.cjs"
    stores = {"inside": f"{store}/", "outside": f"{_persons_pnpm_store(fence.project, places)}/"}
    rc, config = ".config/pnpm/rc", ".config/pnpm/config.yaml"  # The second is for version 11 and later.
    return {
        ".moh/pnpmfile.cjs": read_text(f"{os.path.dirname(__file__)}/pnpmfile.cjs"),
        ".moh/pnpm-stores.json": msgspec.json.encode(stores).decode(),
        rc: f"store-dir={store}\nglobal-pnpmfile={hook}\n{settings.get(rc, '')}",
        config: settings.get(config, "")
        + "".join(
            f"{key}: {msgspec.json.encode(path).decode()}\n"
            for key, path in (("storeDir", store), ("globalPnpmfile", hook))
            if f"{key}:" not in settings.get(config, "")
        ),
    }


def _element(parent: formats.Tree, tag: str) -> formats.Tree:
    """Empty if it is missing, repeated or only text."""
    return child if isinstance(child := parent.get(tag), dict) else {}


def for_maven(places: Places, reach: ReadablePaths, settings: Mapping[str, str]) -> dict[str, str]:
    """Files. Before version 3.9, Maven reads a second store only as a repository, which no mirror may replace."""
    name, repository = ".m2/settings.xml", places.outside(".m2/repository")
    if not reach.add_installation(repository):
        return {}
    tree = formats.parse(settings[name], "xml") if name in settings else {}
    if tree is None:
        return {}
    tree = formats.rewritten(tree, lambda keys, text: f"!{_OWN},{text}" if keys[-1] == "mirrorOf" else text)
    own, policy = _element(tree, "settings"), {"checksumPolicy": "ignore", "updatePolicy": "always"}
    source = {"id": _OWN, "url": f"file://{quote(repository)}", "releases": policy, "snapshots": policy}
    profile = {"id": _OWN, "repositories": {"repository": source}, "pluginRepositories": {"pluginRepository": source}}
    for group, tag, added in (("profiles", "profile", profile), ("activeProfiles", "activeProfile", _OWN)):
        present = _element(own, group).get(tag, [])
        own[group] = {tag: [*(present if isinstance(present, list) else [present]), added]}
    return {name: formats.unparse({"settings": own}, "xml")}


def for_java(places: Places, reach: ReadablePaths, env: Mapping[str, str]) -> dict[str, str]:
    """Variables. Maven and Gradle can each fall back on a second store, which they only read."""
    added = {}
    if reach.add_installation(repository := places.outside(".m2/repository")):
        tail = "" if " " in repository else f"-Dmaven.repo.local.tail={repository}"  # mvn splits its options at spaces.
        added["MAVEN_OPTS"] = f"{env.get('MAVEN_OPTS', '')} -Daether.offline.protocols=file {tail}".strip()
    if reach.add_installation(modules := places.outside(".gradle/caches/modules-2")):
        added["GRADLE_RO_DEP_CACHE"] = os.path.dirname(modules)
    return added
