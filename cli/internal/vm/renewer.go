package vm

import "quoll/cli/internal/store"

// EnsureRenewer starts the process that renews a running VM's keys, if it needs one and that has gone.
func (m Manager) EnsureRenewer(v store.VM) {
	record, err := v.RecordInForce()
	if err != nil {
		return // The VM has gone.
	}
	if instance, err := m.Instance(record); err == nil { // Without its installation, nothing else works either.
		instance.StartRenewer(v)
	}
}
