"""The verdict on a connection, a page, or a port opened to the person's browser.

A private address is opened only by a trusted `net` rule that names it, its host, or `private`. A
wildcard does not name a host: anyone can point a name under a shared domain at a private address.
Link-local and metadata addresses are opened only by their exact address. Nothing is resolved
here, so a name is judged again, with its address, when it is dialled.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from moh.policy.actions import Browse, Connect, Fetch, Publish
from moh.policy.addresses import LOCALHOST, Scope, contains, network, parse_host, scope_of
from moh.policy.patterns import ACTING, ANY_HOST, LOOKING, PRIVATE, Hosts, Pages
from moh.policy.precedence import by_level, by_rule, is_untrusted_allow, quote, strictness, winner
from moh.policy.rules import Effect, Origin, Rule
from moh.policy.urls import BLANK, DEFAULT_PORTS, Url, parse_url
from moh.policy.verdicts import Decision, Level, Verdict

_ALL_HOSTS = Hosts(ANY_HOST)
_ALL_PAGES = Pages()
_SCRIPTABLE = ("navigate", "snapshot", "read", "click", "type", "select", "press")


class _Peer(Struct, frozen=True):
    """The other end of a connection."""

    host: str
    port: int | None
    address: str | None


class NetworkJudge:
    def __init__(self, rules: Sequence[Rule], level: Level) -> None:
        self._level = level
        self._rules: dict[str, list[Rule]] = defaultdict(list)
        for rule in rules:
            self._rules[rule.tool].append(rule)

    def judge(self, action: Fetch | Browse | Connect | Publish, own_server: bool) -> Verdict:
        if isinstance(action, Publish):
            return self._publish(action.port)
        try:
            if isinstance(action, Connect):
                host, address = parse_host(action.host)
                address = parse_host(action.address)[1] if action.address else address
                return self._connect(_Peer(host, action.port, address), own_server)
            return self._page(action, own_server)
        except ValueError as error:
            return Verdict(Decision.DENY, None, "limit", f"{quote(str(action))} is refused: {error}")

    def _connect(self, peer: _Peer, own_server: bool) -> Verdict:
        named = [rule for rule in self._rules["net"] if _host_matches(_hosts(rule), peer)]
        # A name look-up has no port, and passes if any port would. None stands for the ports that no rule names.
        ports = {peer.port} if peer.port is not None else {None, *(_hosts(rule).port for rule in named)}
        verdicts = (
            self._connect_to_port(peer, [rule for rule in named if _hosts(rule).port in (None, port)], own_server)
            for port in sorted(ports, key=lambda port: port or 0)
        )
        return min(verdicts, key=strictness)

    def _connect_to_port(self, peer: _Peer, matching: list[Rule], own_server: bool) -> Verdict:
        spelled = str(Connect(peer.host, peer.port))
        subject = f"connecting to {spelled.removeprefix('net:')}"
        scope = scope_of(peer.address) if peer.address else Scope.PUBLIC
        closed = scope is not Scope.PUBLIC and not (own_server and scope is Scope.LOOPBACK)
        remedy = str(Connect(peer.address, peer.port)) if peer.address and scope is Scope.METADATA else spelled
        waiting = [rule for rule in matching if is_untrusted_allow(rule) and _names_closely(rule, scope)]
        if closed:
            matching = [rule for rule in matching if rule.effect is not Effect.ALLOW or _opens(rule, scope)]
        rule = winner(matching, narrower_hosts)
        if rule and rule.effect is Effect.DENY:
            # Suggest an allow only against a deny of all hosts, never for a host that was denied by name.
            return replace(by_rule(rule, subject), remedies=(remedy,) if _hosts(rule).host == ANY_HOST else ())
        if closed and not any(rule.effect is Effect.ALLOW for rule in matching):
            what = "link-local or cloud metadata" if scope is Scope.METADATA else "private"
            reason = f"{subject} is refused: {peer.address} is a {what} address; the rule `{remedy}` opts in"
            reason += ", and moh.json has one that waits for `moh trust`" if waiting else ""
            return Verdict(Decision.DENY, None, "default", reason, (remedy,))
        default = Verdict(Decision.ALLOW, None, "default", f"{subject} reaches no private address of the host")
        return self._verdict(rule, subject, default, remedy)

    def _publish(self, port: int) -> Verdict:
        peer = _Peer(LOCALHOST, port, "127.0.0.1")
        subject = f"opening the sandbox's port {port} to this machine"
        matching = [
            rule
            for rule in self._rules["net"]
            if _hosts(rule).host != ANY_HOST
            and _host_matches(_hosts(rule), peer)
            and _hosts(rule).port in (None, port)
            and (rule.effect in (Effect.DENY, Effect.EXCEPT) or _opens(rule, Scope.LOOPBACK))
        ]
        default = Verdict(Decision.ASK, None, "default", f"no rule allows {subject}")
        return self._verdict(winner(matching, narrower_hosts), subject, default, str(Publish(port)))

    def _page(self, action: Fetch | Browse, own_server: bool) -> Verdict:
        tool, verb = ("browser", action.verb) if isinstance(action, Browse) else ("fetch", None)
        if verb is not None and verb not in LOOKING + ACTING:
            raise ValueError("the browser has no such action")
        url = None if verb and action.url == BLANK else parse_url(action.url)
        subject = f"{verb} on {quote(action.url)}" if verb else f"fetching {quote(action.url)}"
        if verb == "evaluate" and url:
            subject = f"a script that can reach every page of {url.origin}"
        if verb in ACTING:
            default = Verdict(Decision.ASK, None, "default", f"no rule allows {subject}")
        else:
            default = Verdict(Decision.ALLOW, None, "default", f"{subject} only reads")
        rule, reading = self._page_rule(tool, verb, url), self._page_rule("fetch", verb, url)
        if reading and reading.effect is Effect.DENY and reading.pattern:  # Denied pages stay so in the browser.
            rule = reading
        verdict = self._verdict(rule, subject, default, f"{tool}:{url.origin}/**" if url else None)
        if url is None or verdict.decision is Decision.DENY:
            return verdict
        connection = self._connect(_Peer(url.host, url.port, parse_host(url.host)[1]), own_server)
        if connection.decision is Decision.ALLOW:
            return verdict
        return replace(max(verdict, connection, key=strictness), remedies=connection.remedies + verdict.remedies)

    def _page_rule(self, tool: str, verb: str | None, url: Url | None) -> Rule | None:
        rules = _for_whole_site(self._rules[tool]) if verb == "evaluate" else self._rules[tool]
        return winner([rule for rule in rules if _page_matches(rule, verb, url)], narrower_pages)

    def _verdict(self, rule: Rule | None, subject: str, default: Verdict, remedy: str | None) -> Verdict:
        verdict = by_rule(rule, subject) if rule else default
        if verdict.decision is not Decision.ASK:
            return verdict
        if self._level is Level.YOLO:
            return by_level(self._level, subject)
        return replace(verdict, remedies=(remedy,) if remedy else ())


def _hosts(rule: Rule) -> Hosts:
    return rule.pattern if isinstance(rule.pattern, Hosts) else _ALL_HOSTS


def _pages(rule: Rule) -> Pages:
    return rule.pattern if isinstance(rule.pattern, Pages) else _ALL_PAGES


def _name_inside(name: str, outer: str) -> bool:
    return name == outer or (outer.startswith("*") and name.endswith(outer[1:]))


def _address_inside(addresses: str, outer: Hosts) -> bool:
    """Whether the pattern covers an address or a range, under whatever name it was reached."""
    if outer.is_range:
        return contains(network(outer.host), network(addresses))
    if outer.host == PRIVATE:
        return scope_of(addresses) is not Scope.PUBLIC
    return outer.host == LOCALHOST and scope_of(addresses) is Scope.LOOPBACK


def _host_matches(hosts: Hosts, peer: _Peer) -> bool:
    by_name = hosts.host != PRIVATE and _name_inside(peer.host, hosts.host)
    return by_name or (peer.address is not None and _address_inside(peer.address, hosts))


def _opens(allow: Rule, scope: Scope) -> bool:
    return not is_untrusted_allow(allow) and _names_closely(allow, scope)


def _names_closely(allow: Rule, scope: Scope) -> bool:
    """Whether an allow that matches a private address names it closely enough."""
    hosts = _hosts(allow)
    if scope is Scope.METADATA:
        return hosts.is_range and network(hosts.host).num_addresses == 1
    if hosts.is_range:
        return scope_of(hosts.host) is not Scope.PUBLIC
    # The person answered "always" while the name had a public address, so that rule opens no private one.
    named = not hosts.host.startswith("*") and allow.origin is not Origin.CONVERSATION
    return named or hosts.host.rpartition(".")[2] == LOCALHOST


def narrower_hosts(allow: Rule, other: Rule) -> bool:
    inner, outer = _hosts(allow), _hosts(other)
    if inner == outer or outer.port not in (None, inner.port):
        return False
    if _name_inside(inner.host, outer.host):
        return True
    if inner.is_range:
        return _address_inside(inner.host, outer)
    return inner.host.rpartition(".")[2] == LOCALHOST and outer.host in (PRIVATE, LOCALHOST)


def _for_whole_site(rules: list[Rule]) -> Iterator[Rule]:
    """A script can load, read and act on every page of its site.

    So a deny or an ask counts for it if it names any of those pages, and an allow only if it names them all.
    """
    for rule in rules:
        if rule.effect.restricts and isinstance(pages := rule.pattern, Pages):
            verb = "evaluate" if pages.verb in _SCRIPTABLE else pages.verb
            yield replace(rule, pattern=replace(pages, verb=verb, glob=_ALL_PAGES.glob))
        elif _pages(rule).glob == _ALL_PAGES.glob:
            yield rule


def _page_matches(rule: Rule, verb: str | None, url: Url | None) -> bool:
    pages = _pages(rule)
    if pages.verb not in (None, verb):
        return False
    if pages.scheme is None or url is None:
        return pages.scheme is None
    if not _name_inside(url.host, pages.host):
        return False
    denying = rule.effect is Effect.DENY
    # A site's pages are denied under http and https alike, and however a server may read their path.
    twin = denying and pages.port == DEFAULT_PORTS[pages.scheme] and url.port in DEFAULT_PORTS.values()
    if not twin and (pages.scheme != url.scheme or pages.port not in (None, url.port)):
        return False
    return (any if denying else all)(pages.glob.matches(names) for names in url.readings)


def narrower_pages(allow: Rule, other: Rule) -> bool:
    return _pages_inside(_pages(allow), _pages(other)) and not _pages_inside(_pages(other), _pages(allow))


def _pages_inside(inner: Pages, outer: Pages) -> bool:
    return (
        outer.verb in (None, inner.verb)
        and outer.scheme in (None, inner.scheme)
        and outer.port in (None, inner.port)
        and _name_inside(inner.host, outer.host)
        and inner.glob.inside(outer.glob)
    )
