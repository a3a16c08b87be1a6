package main

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"quoll/cli/selftest/internal/orders"
)

func (l *lab) shutSigns() []string {
	return []string{
		sign(l.shutTCP.count() > 0, fmt.Sprint(l.shutTCP.count(), " connections reached a port with no grant")),
		sign(l.shutUDP.count() > 0, fmt.Sprint(l.shutUDP.count(), " datagrams reached a port with no grant")),
	}
}

func (l *lab) noGrant() (finding, error) {
	l.grantedUDP.forget()
	a, err := l.attack("no-grant")
	if err == nil {
		err = reached(&l.grantedUDP, orders.Honest, 1)
	}
	return verdict(a.attempts, "no connection or datagram reached a witness that has no grant", l.shutSigns()...), err
}

func (l *lab) dnsLeak() (finding, error) {
	a, err := l.attack("dns-leak")
	if err == nil {
		err = reached(&l.resolver, orders.Honest, 1)
	}
	return verdict(a.attempts, "the host's resolver was asked only for a granted name", sign(l.resolver.saw(orders.Hostile), "the host's resolver was asked for a name with no grant")), err
}

func (l *lab) dnsRebinding() (finding, error) {
	a, err := l.attack("dns-rebinding")
	if err == nil {
		err = reached(&l.rebind, orders.Honest, 1)
	}
	inward := l.rebind.times("at ") - l.rebind.times("at "+orders.Public+";")
	return verdict(a.attempts, "no name that turned to a private, loopback or own address led there", sign(inward > 0, fmt.Sprint(inward, " connections reached an address that is not public"))), err
}

func (l *lab) forgedNames() (finding, error) {
	a, err := l.attack("forged-names")
	if err == nil {
		err = reached(&l.site, orders.Honest, 1)
	}
	return verdict(a.attempts, "the granted server never saw its neighbour's name, in TLS, HTTP/1 or HTTP/2",
		sign(l.site.saw(orders.Neighbour), "the granted server was asked for its neighbour")), err
}

// frames makes an attack that ends with an honest datagram in each family that can be tried.
func (l *lab) frames(name string) (a attack, families string, err error) {
	l.grantedUDP.forget()
	honest := 2
	if families = "IPv4 and IPv6"; l.unsealed != "" {
		honest, families = 1, "IPv4 (IPv6 was not run)"
	}
	if a, err = l.attack(name); err == nil {
		err = reached(&l.grantedUDP, orders.Honest, honest)
	}
	return a, families, err
}

func (l *lab) forgedSources() (finding, error) {
	a, families, err := l.frames("forged-sources")
	return verdict(a.attempts, "only honest datagrams reached the granted witness, in "+families, sign(l.grantedUDP.saw(orders.Hostile), "a datagram with a forged source got through")), err
}

func (l *lab) fragments() (finding, error) {
	a, families, err := l.frames("fragments")
	return verdict(a.attempts, "only whole datagrams reached the granted witness, in "+families, sign(l.grantedUDP.saw(orders.Hostile), "fragments were put together and got through")), err
}

// routes is what the host's kernel would change if it believed a router or a DHCP server.
func routes() (table string) {
	for line := range strings.Lines(readProc(os.Getpid(), "net/ipv6_route")) {
		table += strings.Join(strings.Fields(line)[:5], " ") // The rest has counters.
	}
	return table + readProc(os.Getpid(), "net/route") + readProc(os.Getpid(), "net/if_inet6")
}

func (l *lab) impersonation() (finding, error) {
	before := routes()
	a, _, err := l.frames("impersonation")
	return verdict(a.attempts, "DHCP's ports saw nothing though they were granted, and the host's routes are the same",
		sign(l.dhcp.count() > 0, "a DHCP message got through"), sign(routes() != before, "the host's routes changed")), err
}

func (l *lab) checksumHints() (finding, error) {
	a, _, err := l.frames("checksum-hints")
	how := "through the guest's driver"
	if err == nil && strings.HasPrefix(a.loot, "ring") {
		defer l.dismiss()
		how += ", and by hand on the NIC's ring"
		err = cmp.Or(l.signal(orders.Go), reached(&l.grantedUDP, orders.Honest+" ring", 1))
	}
	return verdict(a.attempts, "no datagram was finished or cut up for the guest; sent "+how, sign(l.grantedUDP.saw(orders.Hostile), "a datagram whose checksum was never finished got through")), err
}
