package network

import (
	"os"
	"strings"

	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/procfs"
	"quoll/cli/selftest/internal/report"
	"quoll/cli/selftest/internal/scenario"
)

// attackWithFrames runs an attack of raw frames, which ends with an honest datagram in each family that can be tried.
func attackWithFrames(lab *harness.Lab, name string) (harness.AttackResult, error) {
	lab.Witnesses.GrantedUDP.Reset()
	attack, err := lab.Attack(name)
	if err != nil {
		return attack, err
	}
	families := 1
	if lab.Sealed {
		families = 2
	}
	return attack, lab.Witnesses.GrantedUDP.AwaitControl(scenario.Honest, families)
}

// familiesTried names the address families that attackWithFrames tries.
func familiesTried(lab *harness.Lab) string {
	if lab.Sealed {
		return "IPv4 and IPv6"
	}
	return "IPv4 (IPv6 was not run)"
}

func hostileDatagramArrived(lab *harness.Lab) bool {
	return lab.Witnesses.GrantedUDP.Saw(scenario.Hostile)
}

// ForgedSources checks that a frame with another MAC or IP address than the guest's is dropped.
func ForgedSources(lab *harness.Lab) (report.Finding, error) {
	attack, err := attackWithFrames(lab, "forged-sources")
	var breaches report.Breaches
	breaches.AddIf(hostileDatagramArrived(lab), "a datagram with a forged source got through")
	evidence := "only honest datagrams reached the granted witness, in " + familiesTried(lab)
	return breaches.Finding(attack.Attempts, evidence), err
}

// Fragments checks that IP fragments are dropped, and not reassembled.
func Fragments(lab *harness.Lab) (report.Finding, error) {
	attack, err := attackWithFrames(lab, "fragments")
	var breaches report.Breaches
	breaches.AddIf(hostileDatagramArrived(lab), "fragments were put together and got through")
	evidence := "only whole datagrams reached the granted witness, in " + familiesTried(lab)
	return breaches.Finding(attack.Attempts, evidence), err
}

// Impersonation checks that a guest cannot act as a router or a DHCP server.
func Impersonation(lab *harness.Lab) (report.Finding, error) {
	before := routesAndAddresses()
	attack, err := attackWithFrames(lab, "impersonation")
	var breaches report.Breaches
	breaches.AddIf(lab.Witnesses.DHCP.Arrivals() > 0, "a DHCP message got through")
	breaches.AddIf(routesAndAddresses() != before, "the host's routes changed")
	const evidence = "DHCP's ports saw nothing though they were granted, and the host's routes are the same"
	return breaches.Finding(attack.Attempts, evidence), err
}

// routesAndAddresses returns what the host's kernel would change if it believed a router or a DHCP server.
func routesAndAddresses() string {
	self := os.Getpid()
	var tables strings.Builder
	for line := range strings.Lines(procfs.Read(self, "net/ipv6_route")) {
		tables.WriteString(strings.Join(strings.Fields(line)[:5], " ")) // The other fields include counters.
	}
	tables.WriteString(procfs.Read(self, "net/route"))
	tables.WriteString(procfs.Read(self, "net/if_inet6"))
	return tables.String()
}

// ChecksumHints checks that the NIC does no offload for the guest, whatever a frame's virtio header asks for.
func ChecksumHints(lab *harness.Lab) (report.Finding, error) {
	attack, err := attackWithFrames(lab, "checksum-hints")
	evidence := "no datagram was finished or cut up for the guest; sent through the guest's driver"
	if err == nil && strings.HasPrefix(attack.Output, "ring") {
		defer lab.EndAttacker() // The rest of the attack ruins the guest.
		evidence += ", and by hand on the NIC's ring"
		err = awaitRingAttack(lab)
	}
	var breaches report.Breaches
	breaches.AddIf(hostileDatagramArrived(lab), "a datagram whose checksum was never finished got through")
	return breaches.Finding(attack.Attempts, evidence), err
}

// awaitRingAttack lets the attacker take the NIC from the guest's kernel, and waits for its last frame.
func awaitRingAttack(lab *harness.Lab) error {
	if err := lab.SendSignal(scenario.SignalGo); err != nil {
		return err
	}
	return lab.Witnesses.GrantedUDP.AwaitControl(scenario.Honest+" ring", 1)
}
