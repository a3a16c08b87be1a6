package harness

import (
	"fmt"
	"net"
	"os"
	"time"

	"quoll/cli/selftest/internal/report"
	"quoll/cli/selftest/internal/scenario"
	"quoll/cli/selftest/internal/wait"
)

// Attacker returns the VM in which attacks run, with Quoll's own agent still in place. It boots a new one unless the
// last is fit for use.
func (l *Lab) Attacker() (*VM, error) {
	if err := l.Prepare(); err != nil {
		return nil, err
	}
	if vm := l.attacker; vm != nil && !vm.agentReplaced && !vm.HasEnded() {
		return vm, nil
	}
	l.boots++
	flags := append(l.networkFlags(),
		"--share", "work:"+scenario.Work+":rw",
		"--share", "review:"+scenario.Review+":review",
		"--hide", ".env",
		"--share", "home/.claude:/roots/settings:rw",
		"--share", "other/.git/hooks:/roots/hooks:rw",
	)
	vm, err := l.BootAttacker(fmt.Sprint("attacker-", l.boots), flags...)
	if err != nil {
		return nil, err
	}
	go func() {
		for !vm.HasEnded() {
			l.Memory.Sample(vm)
			time.Sleep(200 * time.Millisecond)
		}
	}()
	return vm, nil
}

// BootAttacker replaces the attacker by a new VM with these flags.
func (l *Lab) BootAttacker(name string, flags ...string) (*VM, error) {
	if err := l.Prepare(); err != nil {
		return nil, err
	}
	l.EndAttacker()
	vm, err := l.Boot(name, "attacker", IdleScript, flags...)
	if err != nil {
		return nil, err
	}
	l.attacker = vm
	return vm, nil
}

// EndAttacker ends the attacker's VM, if there is one.
func (l *Lab) EndAttacker() {
	if l.attacker == nil {
		return
	}
	l.Memory.Sample(l.attacker)
	l.attacker.End()
	l.attacker = nil
}

// networkFlags returns the grants and keys of the usual attacker.
func (l *Lab) networkFlags() []string {
	targets := l.Targets
	grants := []string{
		hostPort("host", targets.GrantedUDP) + "/udp",
		hostPort("host", targets.Sink),
		hostPort(scenario.Site, targets.Site),
		hostPort(scenario.API, targets.PlainHTTP),
	}
	onLoopback := []string{scenario.API, scenario.OtherAPI, scenario.UntrustedAPI}
	if l.Sealed {
		grants = append(grants,
			hostPort(scenario.Public6, targets.GrantedUDP)+"/udp",
			hostPort("*."+scenario.Rebind, targets.Rebind),
			hostPort("*."+scenario.Flood, 1),
			hostPort(scenario.Public, 67)+"/udp",
			hostPort(scenario.Public, 68)+"/udp",
			hostPort(scenario.Public6, 546)+"/udp",
			hostPort(scenario.Public6, 547)+"/udp",
		)
	} else {
		// With every name pinned, the VM has no way to a resolver, or past loopback.
		onLoopback = append(onLoopback, scenario.Site)
	}

	var flags []string
	for _, grant := range grants {
		flags = append(flags, "--allow", grant)
	}
	for _, name := range onLoopback {
		flags = append(flags, "--resolve", name+"=127.0.0.1")
	}
	return append(flags,
		"--ca", "ca.pem",
		"--secret", "KEY@"+hostPort(scenario.API, targets.API),
		"--secret", "KEY@"+hostPort(scenario.UntrustedAPI, targets.UntrustedAPI),
		"--secret", "OTHER_KEY@"+hostPort(scenario.OtherAPI, targets.OtherAPI),
	)
}

func hostPort(host string, port uint16) string { return net.JoinHostPort(host, fmt.Sprint(port)) }

// AttackerWithReplacedAgent returns a VM in which the attacker has frozen the agent, and speaks on its wire. From then
// on, the name of each command that is run there tells the attacker how to misbehave.
func (l *Lab) AttackerWithReplacedAgent() (*VM, error) {
	if vm := l.attacker; vm != nil && vm.agentReplaced && !vm.HasEnded() {
		return vm, nil
	}
	vm, err := l.Attacker()
	if err != nil {
		return nil, err
	}
	vm.agentReplaced = true
	inBackground := []string{"sh", "-c", `setsid "$@" >/dev/console 2>&1 &`, "sh"}
	if err := l.Exec(vm, append(inBackground, l.AttackCommand("replace-agent")...)...).Err(); err != nil {
		return nil, err
	}
	if err := l.SendSignal(scenario.SignalGo); err != nil {
		return nil, err
	}
	if !wait.Until(wait.Timeout/3, func() bool { return l.TakeSignal(scenario.SignalReplaced) }) {
		return nil, report.Inconclusive("the attacker did not replace its agent")
	}
	return vm, nil
}

// SendSignal creates a file in the writable share, for which the guest is waiting.
func (l *Lab) SendSignal(name string) error {
	return os.WriteFile(l.Path("work", name), nil, 0o600)
}

// TakeSignal reports whether the guest has created a file in the writable share, and removes it.
func (l *Lab) TakeSignal(name string) bool {
	return os.Remove(l.Path("work", name)) == nil
}
