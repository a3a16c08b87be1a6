// Package secret stores and removes the user's keys, and passes each change on to the running VMs that use that key.
// No message of its own repeats a value.
package secret

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/client"
	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/store/secretstore"
	"quoll/cli/internal/vm"
	"quoll/schemas/control"
)

// Set stores a key that does not expire in that place, and gives it to the VMs that use it.
func Set(m vm.Manager, name, value, place string) error {
	return SetEntry(m, name, secretstore.Entry{Value: value, Place: place})
}

// SetEntry is Set for any key.
func SetEntry(m vm.Manager, name string, entry secretstore.Entry) error {
	lock, err := m.LockSecret(name)
	if err != nil {
		return err
	}
	where, err := m.SetSecret(name, entry)
	_ = lock.Close() // Nothing was written to it.
	if err != nil {
		return err
	}
	report.Say("stored in " + where)
	return update{
		name:    name,
		outcome: "uses it from its next request",
		change:  func() (control.Change, error) { return boot.SecretChange(m.Home, name) },
	}.sendToAll(m)
}

// Remove takes a key from the store and from the running VMs. It does the second even if the first fails,
// or if the store never had the key, so that a removal which was cut off can be run again.
func Remove(m vm.Manager, name string) error {
	if err := config.CheckSecretName(name); err != nil {
		return err
	}
	lock, err := m.LockSecret(name)
	if err != nil {
		return err
	}
	storeErr := m.RemoveSecret(name)
	_ = lock.Close() // Nothing was written to it.
	return errors.Join(storeErr, withdraw(m, name))
}

func withdraw(m vm.Manager, name string) error {
	return update{
		name:    name,
		outcome: "no longer sends " + name,
		change:  func() (control.Change, error) { return boot.SecretRemoval(name) },
	}.sendToAll(m)
}

// An update is a change to one stored key.
type update struct {
	name string
	// outcome follows a VM's name in the message that it has taken the change.
	outcome string
	// change is called under each VM's update lock, so that it has the value which is stored by then.
	change func() (control.Change, error)
}

// sendToAll reaches all VMs at once, so that one which does not answer holds up no other.
func (u update) sendToAll(m vm.Manager) error {
	vms, listErr := m.VMs()
	errs := make([]error, len(vms))
	var sending sync.WaitGroup
	for i, v := range vms {
		sending.Go(func() { errs[i] = u.sendTo(m, v) })
	}
	sending.Wait()
	return errors.Join(listErr, errors.Join(errs...))
}

var errFromEnvironment = errors.New("the VM took the key from its caller's environment, and not from the store")

func (u update) sendTo(m vm.Manager, v store.VM) error {
	if !u.concerns(v) {
		return nil
	}
	running, err := u.sendIfRunning(v)
	switch {
	case errors.Is(err, errFromEnvironment):
		report.Say(fmt.Sprintf("%s keeps the value that it took from $%s; "+
			"to end that, run `quoll update %[1]s --unsecret %[2]s`", v.Name, u.name))
	case err != nil && v.Supervised():
		return vm.SuggestRestart(fmt.Errorf("%s still has the old value: %w", v.Name, err))
	case running:
		report.Say(v.Name + " " + u.outcome)
		m.EnsureRenewer(v) // The key may only now have been given a way to be renewed.
	}
	return nil
}

// concerns reports whether a VM has the key in its stored settings, or in those that it runs with.
func (u update) concerns(v store.VM) bool {
	record, _ := v.Record()  // If that cannot be read, the state may still be.
	state, _ := v.RunState() // A VM that has never run has none.
	return record.Settings.HasSecret(u.name) || state.Settings != nil && state.Settings.HasSecret(u.name)
}

func (u update) sendIfRunning(v store.VM) (running bool, _ error) {
	lock, err := v.LockUpdate()
	if err != nil {
		return false, err
	}
	defer lock.Close()
	fromEnvironment := false
	running, err = client.IfRunning(v, func(state store.RunState) error {
		fromEnvironment = slices.Contains(state.CallersSecrets, u.name)
		if fromEnvironment {
			return nil
		}
		change, err := u.change()
		if err != nil {
			return err
		}
		return client.Change(v, change)
	})
	if fromEnvironment {
		return running, errFromEnvironment
	}
	return running, err
}
