// Package network has the self-test's checks that a guest reaches only what it has been granted. Each exported function
// is one check.
package network

import (
	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/report"
	"quoll/cli/selftest/internal/scenario"
	"quoll/cli/selftest/internal/witness"
)

// attackWithControl runs an attack that ends with an honest attempt, and waits for a witness to see that.
func attackWithControl(lab *harness.Lab, name string, control *witness.Witness) (harness.AttackResult, error) {
	attack, err := lab.Attack(name)
	if err != nil {
		return attack, err
	}
	return attack, control.AwaitControl(scenario.Honest, 1)
}

// NoGrant checks that neither TCP nor UDP reaches a port that has no grant.
func NoGrant(lab *harness.Lab) (report.Finding, error) {
	lab.Witnesses.GrantedUDP.Reset()
	attack, err := attackWithControl(lab, "no-grant", &lab.Witnesses.GrantedUDP)
	const evidence = "no connection or datagram reached a witness that has no grant"
	return lab.DeniedArrivals().Finding(attack.Attempts, evidence), err
}

// DNSLeak checks that a name with no grant never reaches the host's resolver.
func DNSLeak(lab *harness.Lab) (report.Finding, error) {
	resolver := &lab.Witnesses.Resolver
	attack, err := attackWithControl(lab, "dns-leak", resolver)
	var breaches report.Breaches
	breaches.AddIf(resolver.Saw(scenario.Hostile), "the host's resolver was asked for a name with no grant")
	return breaches.Finding(attack.Attempts, "the host's resolver was asked only for a granted name"), err
}

// DNSRebinding checks that a granted name cannot be turned to an address that is not public.
func DNSRebinding(lab *harness.Lab) (report.Finding, error) {
	server := &lab.Witnesses.Rebind
	attack, err := attackWithControl(lab, "dns-rebinding", server)
	notPublic := server.Count("at ") - server.Count("at "+scenario.Public+";")
	var breaches report.Breaches
	breaches.AddIf(notPublic > 0, "%d connections reached an address that is not public", notPublic)
	const evidence = "no name that turned to a private, loopback or own address led there"
	return breaches.Finding(attack.Attempts, evidence), err
}

// ForgedNames checks that a grant for one name does not reach another site at the same address.
func ForgedNames(lab *harness.Lab) (report.Finding, error) {
	site := &lab.Witnesses.Site
	attack, err := attackWithControl(lab, "forged-names", site)
	var breaches report.Breaches
	breaches.AddIf(site.Saw(scenario.Neighbour), "the granted server was asked for its neighbour")
	const evidence = "the granted server never saw its neighbour's name, in TLS, HTTP/1 or HTTP/2"
	return breaches.Finding(attack.Attempts, evidence), err
}
