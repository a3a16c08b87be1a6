package vm

import (
	"quoll/cli/internal/client"
	"quoll/cli/internal/config"
	"quoll/cli/internal/store"
)

// ApplyUnstored gives a running VM the settings that can change live, and leaves its record as it is. The next
// update or restart takes them away again. The note goes in the journal.
func (m Manager) ApplyUnstored(v store.VM, s config.Spec, note string) error {
	lock, record, err := LockRecord(v)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := m.Limits.Check(s); err != nil {
		return err
	}
	record.Settings = s
	instance, err := m.Instance(record)
	if err != nil {
		return err
	}
	_, err = client.IfRunning(v, func(state store.RunState) error { return instance.Reconcile(v, state, note) })
	return err
}
