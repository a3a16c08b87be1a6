package vm

import (
	"net/netip"
	"os"
	"slices"

	"quoll/internal/audit"
	"quoll/supervisor/internal/allowlist"
	"quoll/supervisor/internal/child"
)

// A jailHandler is the jailer.Handler of one child. It gives the child what the connect rules of its policy say,
// and journals the rest.
type jailHandler struct {
	child *child.Child
	vm    *VM
}

func (h jailHandler) policyConnectsTo(target string) bool {
	return slices.Contains(h.child.Jail.Connects, target)
}

func (h jailHandler) TakeWire(name string) *os.File {
	return h.vm.sockets.take(h.child.Role, func(e edge) bool {
		isNamed := name == e.name || name == e.dialName
		return e.dialName != "" && isNamed && h.policyConnectsTo(e.name)
	})
}

func (h jailHandler) Permits(dst netip.AddrPort, udp bool) bool {
	if !h.policyConnectsTo(allowlist.ConnectTarget) {
		return false
	}
	//guard:floor true
	return h.vm.allowList.Load().Permits(dst, udp)
}

func (h jailHandler) Refused(target string) {
	reason := "the supervisor refused to connect " + h.child.Role
	h.vm.journal.RecordFor(supervisor, audit.Event{Kind: audit.EventDeny, Target: target, Reason: reason})
}

func (h jailHandler) Violated(call int) {
	h.child.Violated(call)
	h.vm.journal.Record(audit.Event{Kind: audit.EventViolation, Target: h.child.Role, Reason: h.child.Violation()})
}
