// Package grant reads --allow and --resolve, and decides what they let a guest reach. The grants are
// the user's. The names and addresses that are checked against them may be a guest's or a resolver's.
package grant

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/idna"
	"golang.org/x/net/publicsuffix"

	"quoll/internal/policy/address"
)

// HostName is the guest's name for the host's loopback.
const HostName = "host.quoll.internal"

// A kind is the sort of destination that a grant names.
type kind int

const (
	exactName kind = iota
	subdomains
	addressRange
	hostLoopback
	anyPublic
)

// A Grant opens TCP or UDP ports at some destinations.
type Grant struct {
	kind   kind
	name   string
	prefix netip.Prefix
	port   uint16 // zero is the kind's default: every port for "public", else 443 and 80
	udp    bool
}

// Parse reads one grant, in the syntax of --allow.
func Parse(text string) (Grant, error) {
	g, err := parse(strings.TrimSpace(text))
	if err != nil {
		return Grant{}, fmt.Errorf("%q is not a grant: %w", text, err)
	}
	return g, nil
}

func parse(text string) (Grant, error) {
	lower := strings.ToLower(text)
	switch {
	case strings.Contains(text, "://"):
		return parseURL(text)
	case strings.HasPrefix(text, "@"):
		return Grant{}, errors.New("a preset cannot be used here; name each host, such as github.com")
	case strings.HasSuffix(lower, "/udp"):
		return parseUDP(text[:len(text)-len("/udp")])
	case strings.HasSuffix(lower, "/tcp"):
		text = text[:len(text)-len("/tcp")]
	}
	return parseHost(text)
}

// parseUDP wants a port, since UDP has no usual ones.
func parseUDP(text string) (Grant, error) {
	g, err := parseHost(text)
	if err != nil {
		return Grant{}, err
	}
	g.udp = true
	if g.port == 0 && g.kind != anyPublic {
		example := g
		example.port = 123
		return Grant{}, fmt.Errorf("name the UDP port, such as %s", example)
	}
	return g, nil
}

func parseHost(text string) (Grant, error) {
	host, port, err := splitPort(text)
	if err != nil {
		return Grant{}, err
	}
	if prefix, ok := parseRange(host); ok {
		if prefix.IsSingleIP() && address.Forbidden(prefix.Addr()) {
			return Grant{}, errors.New("nothing opens a metadata, multicast or unspecified address")
		}
		return Grant{kind: addressRange, prefix: prefix, port: port}, nil
	}
	if host == "*" {
		return Grant{}, errors.New(`use "public" for any public address`)
	}
	rest, wild := strings.CutPrefix(host, "*.")
	name, err := ParseName(rest)
	if err != nil {
		return Grant{}, err
	}
	suffix, _ := publicsuffix.PublicSuffix(name)
	switch {
	case wild && suffix == name:
		return Grant{}, fmt.Errorf("anyone can have a name under %s; name a domain", name)
	case wild:
		return Grant{kind: subdomains, name: name, port: port}, nil
	case name == "public":
		return Grant{kind: anyPublic, port: port}, nil
	case name == "localhost":
		return Grant{}, fmt.Errorf("localhost is the guest itself; use host:PORT, which the guest calls %s", HostName)
	case name != "host" && name != HostName:
		return Grant{kind: exactName, name: name, port: port}, nil
	case port == 0:
		return Grant{}, errors.New("name the host's port, such as host:8080")
	}
	return Grant{kind: hostLoopback, name: HostName, port: port}, nil
}

// defaultPorts has each scheme that a grant may be written with.
var defaultPorts = map[string]string{"http": "80", "https": "443"}

func parseURL(text string) (Grant, error) {
	u, err := url.Parse(text)
	if err != nil || defaultPorts[u.Scheme] == "" || u.User != nil {
		return Grant{}, errors.New("write HOST or HOST:PORT")
	}
	host := u.Host
	if u.Port() == "" {
		host += ":" + defaultPorts[u.Scheme]
	}
	if u.Path != "" && u.Path != "/" || u.RawQuery != "" || u.Fragment != "" {
		return Grant{}, fmt.Errorf("a grant opens a whole host, not a path; if that is what you want, write %s", host)
	}
	return parseHost(host)
}

// splitPort takes the port off HOST:PORT or [IPV6]:PORT. It is zero if there is none.
func splitPort(text string) (host string, port uint16, err error) {
	colon := strings.LastIndex(text, ":")
	bareIPv6 := strings.Count(text, ":") > 1 && !strings.ContainsAny(text[:max(colon, 0)], "]/")
	if colon < 0 || bareIPv6 || colon < strings.LastIndex(text, "]") {
		return text, 0, nil
	}
	port, err = parsePort(text[colon+1:])
	return text[:colon], port, err
}

func parsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("a port is a number from 1 to 65535, not %q", text)
	}
	return uint16(port), nil
}

var brackets = strings.NewReplacer("[", "", "]", "")

// parseRange reads an address or a range, with or without brackets.
func parseRange(text string) (netip.Prefix, bool) {
	text = brackets.Replace(text)
	if addr, err := netip.ParseAddr(text); err == nil && addr.Zone() == "" {
		return netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen()), true
	}
	prefix, err := netip.ParsePrefix(text)
	return prefix.Masked(), err == nil && !prefix.Addr().Is4In6()
}

var (
	// The last label starts with a letter, so that no odd spelling of an address passes as a name.
	nameSyntax    = regexp.MustCompile(`^([a-z0-9_-]{1,63}\.)*[a-z][a-z0-9_-]{0,62}$`)
	international = idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false))
)

// ParseName returns a host name in the one spelling that grants are compared in.
func ParseName(text string) (string, error) {
	name, err := international.ToASCII(strings.TrimSuffix(text, "."))
	switch {
	case strings.Contains(text, "/"):
		return "", errors.New("a grant opens a whole host, not a path; write HOST, HOST:PORT or ADDRESS/BITS:PORT")
	case strings.ContainsAny(text, ", "):
		return "", errors.New("give one host at a time")
	case err != nil || len(name) > 253 || !nameSyntax.MatchString(name):
		return "", fmt.Errorf("%q is neither a host name nor an address", text)
	}
	return name, nil
}

// String returns the grant in a form that Parse reads.
func (g Grant) String() string {
	var host string
	switch g.kind {
	case exactName:
		host = g.name
	case subdomains:
		host = "*." + g.name
	case hostLoopback:
		host = "host"
	case anyPublic:
		host = "public"
	case addressRange:
		host = g.prefix.String()
		if g.prefix.IsSingleIP() {
			host = g.prefix.Addr().String()
		}
		if g.prefix.Addr().Is6() {
			host = "[" + host + "]"
		}
	}
	if g.port != 0 {
		host = fmt.Sprintf("%s:%d", host, g.port)
	}
	if g.udp {
		return host + "/udp"
	}
	return host
}

// Origin returns the one HOST:PORT at which the guest would speak HTTPS under this grant.
// Only a TCP grant of a single name or address has one.
func (g Grant) Origin() (string, bool) {
	if g.port == 0 {
		g.port = 443
	}
	if g.kind == hostLoopback {
		g.kind = exactName
	}
	return g.String(), g.Single() && !g.udp
}

// Single reports whether the grant is for one name or one address.
func (g Grant) Single() bool {
	return g.kind == exactName || g.kind == hostLoopback || g.kind == addressRange && g.prefix.IsSingleIP()
}

// ports lists what the grant opens. Zero stands for every port.
func (g Grant) ports() []uint16 {
	if g.port == 0 && g.kind != anyPublic {
		return []uint16{443, 80}
	}
	return []uint16{g.port}
}

func (g Grant) opens(port uint16, udp bool) bool {
	return g.udp == udp && slices.ContainsFunc(g.ports(), func(p uint16) bool { return p == 0 || p == port })
}

// covers reports whether the grant is for a name, on any port.
func (g Grant) covers(name string) bool {
	switch g.kind {
	case exactName, hostLoopback:
		return name == g.name
	case subdomains:
		return name != HostName && strings.HasSuffix(name, "."+g.name)
	case anyPublic:
		return name != HostName
	default:
		return false
	}
}
