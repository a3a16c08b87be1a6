package boot

import (
	"fmt"
	"slices"

	"quoll/cli/internal/chatgpt"
	"quoll/cli/internal/client"
	"quoll/cli/internal/config"
	"quoll/cli/internal/config/awsgrant"
	"quoll/cli/internal/plan"
	"quoll/cli/internal/renewal"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/audit"
	"quoll/schemas/control"
	"quoll/schemas/settings"
)

// Reconcile gives a running VM each setting of m.Record that can change live. note is for the journal. The caller must
// hold the VM's update lock.
//
// It may be cut off at any step, and then run again. So the run state never claims a key or a socket that the VM may
// lack, nor lacks a certificate that credd may use.
func (in Instance) Reconcile(vm store.VM, state store.RunState, note string) error {
	next := state.Settings.WithLive(in.Record.Settings)
	in.Record.Settings = next
	keys, err := in.loadKeys(&state)
	if err != nil {
		return err
	}
	state.Certificates = string(keys.Trust.Certificates)
	dropRemoved(&state, next)
	if err := vm.SetRunState(state); err != nil {
		return err
	}
	var added boundPorts
	defer added.close()
	numbers, err := rebind(vm, &state, next.Publish, &added)
	if err != nil {
		return err
	}
	if err := tellCredd(vm, keys); err != nil {
		return err
	}
	if err := tellNetd(vm, state, next, note, nil); err != nil {
		return err
	}
	for i, number := range numbers {
		if err := client.Publish(vm, number, added.sockets[i].File); err != nil {
			return err
		}
	}
	// The guest has no say in what the host enforces, so its failure is not ours.
	if err := client.UpdateGuest(vm, in.guestSetup(vm.Name, keys)); err != nil {
		report.Say(fmt.Sprintf("warning: the guest has not taken in the change, and may need a restart to use it: %v",
			err))
	}
	added.announce()
	state.Settings = &next
	keys.recordIn(&state)
	if err := vm.SetRunState(state); err != nil {
		return err
	}
	in.StartRenewer(vm)
	return nil
}

// ChangeGrants gives a running VM the grants and pins of m.Record, and as little else as it can. The caller must hold
// the VM's update lock.
func (in Instance) ChangeGrants(vm store.VM, state store.RunState, note string) error {
	stored, running := in.Record.Settings, state.Settings
	if dependsOnGrants(stored) || dependsOnGrants(*running) {
		return in.Reconcile(vm, state, note)
	}
	running.Allow = stored.Allow
	running.Resolve = stored.Resolve
	running.Never = stored.Never
	if len(running.APIs) > 0 {
		// The grants decide whether credd allows the provider's tools.
		in.Record.Settings = *running
		keys, err := in.loadKeys(&state)
		if err != nil {
			return err
		}
		if err := tellCredd(vm, keys); err != nil {
			return err
		}
	}
	if err := tellNetd(vm, state, *running, note, nil); err != nil {
		return err
	}
	return vm.SetRunState(state)
}

// dependsOnGrants reports whether a change of grants may also change the VM's keys, rules or package mirrors.
func dependsOnGrants(spec config.Spec) bool {
	return len(spec.Mirrors) > 0 || len(spec.StorageRules) > 0
}

// Answer settles the connections that netd holds for want of a grant. A target that it lets through stays on the
// supervisor's allow-list until the next change, which a call with no answers is. The caller must hold the VM's
// update lock.
func Answer(vm store.VM, state store.RunState, answers ...settings.Answer) error {
	return tellNetd(vm, state, *state.Settings, "", answers)
}

// StoredValue returns a secret as credd is to have it. The caller holds the secret's lock.
func StoredValue(home *store.Home, name string) (plan.SecretValue, error) {
	record, err := home.SecretRecord(name)
	if err != nil {
		return plan.SecretValue{}, err
	}
	stored := plan.SecretValue{Name: name, Renewable: record.Renewal != nil}
	if renewal.IsLost(record) {
		stored.Advice = renewal.LoginAdvice
	}
	stored.Value, err = home.Secret(name)
	return stored, err
}

// SecretChange returns what brings a running VM's credd to a secret's stored value.
func SecretChange(home *store.Home, name string) (control.Change, error) {
	lock, err := home.LockSecret(name)
	if err != nil {
		return control.Change{}, err
	}
	defer lock.Close()
	value, err := StoredValue(home, name)
	if err != nil {
		return control.Change{}, err
	}
	change, err := value.Change()
	return withNote(change, "secret set "+name), err
}

// SecretRemoval returns what stops a running VM's credd from sending a secret.
func SecretRemoval(name string) (control.Change, error) {
	removal := plan.SecretValue{Name: name}
	if name == chatgpt.SecretName {
		removal.Advice = renewal.LoginAdvice
	}
	change, err := removal.Change()
	return withNote(change, "secret rm "+name), err
}

// withNote has a change journalled, unless the note is empty.
func withNote(change control.Change, note string) control.Change {
	if note != "" {
		change.Lines = []control.Line{{Kind: audit.EventChange, Reason: note}}
	}
	return change
}

func tellCredd(vm store.VM, keys keys) error {
	change, err := keys.CreddChange()
	if err != nil {
		return err
	}
	return client.Change(vm, change)
}

func tellNetd(vm store.VM, state store.RunState, spec config.Spec, note string, answers []settings.Answer) error {
	network := plan.Network{Sockets: state.Sockets, ProxyAddresses: state.Proxies}
	change, err := plan.NetdChange(spec, network, answers)
	if err != nil {
		return err
	}
	return client.Change(vm, withNote(change, note))
}

// dropRemoved takes from a run state the secrets, AWS profiles and ports that next lacks.
func dropRemoved(state *store.RunState, next config.Spec) {
	kept := *state.Settings
	kept.Secrets = slices.DeleteFunc(slices.Clone(kept.Secrets), func(secret config.Secret) bool {
		return !next.HasSecret(secret.Name)
	})
	kept.AWS = slices.DeleteFunc(slices.Clone(kept.AWS), func(grant awsgrant.Grant) bool {
		return !slices.Contains(next.AWS, grant)
	})
	var asked, bound []config.Port
	for i, port := range kept.Publish {
		if slices.Contains(next.Publish, port) {
			asked = append(asked, port)
			bound = append(bound, state.Ports[i])
		}
	}
	for number, port := range state.Sockets {
		if !slices.Contains(asked, port) {
			state.Sockets[number] = config.Port{}
		}
	}
	kept.Publish = asked
	state.Ports = bound
	state.Settings = &kept
}

// rebind binds, in added, the wanted ports that the run state lacks, and returns the supervisor's number for each new
// socket.
func rebind(vm store.VM, state *store.RunState, wanted []config.Port, added *boundPorts) ([]int, error) {
	asked, bound := state.Settings.Publish, state.Ports
	free, err := freeSocketNumbers(vm, state, maxSocketsPerPort*(len(wanted)-len(asked)))
	if err != nil {
		return nil, err
	}
	// From here on a socket may be at any of those numbers.
	if err := vm.SetRunState(*state); err != nil {
		return nil, err
	}
	state.Ports = nil
	for _, port := range wanted {
		if i := slices.Index(asked, port); i >= 0 {
			state.Ports = append(state.Ports, bound[i])
			continue
		}
		newlyBound, err := added.bind(port)
		if err != nil {
			return nil, err
		}
		state.Ports = append(state.Ports, newlyBound)
	}
	for i, port := range added.asked {
		state.Sockets[free[i]] = port
	}
	return free[:len(added.asked)], nil
}

// freeSocketNumbers returns at least so many numbers that the run state shows as free. It has the supervisor close
// whatever it still holds at each, which is how a port is withdrawn.
func freeSocketNumbers(vm store.VM, state *store.RunState, least int) ([]int, error) {
	var free []int
	for number := 0; number < len(state.Sockets) || len(free) < least; number++ {
		if number == len(state.Sockets) {
			state.Sockets = append(state.Sockets, config.Port{})
		}
		if state.Sockets[number] != (config.Port{}) {
			continue
		}
		if err := client.Publish(vm, number, nil); err != nil {
			return nil, err
		}
		free = append(free, number)
	}
	return free, nil
}
