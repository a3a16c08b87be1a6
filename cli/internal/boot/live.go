package boot

import (
	"fmt"
	"slices"

	"quoll/cli/internal/client"
	"quoll/cli/internal/config"
	"quoll/cli/internal/plan"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/audit"
	"quoll/schemas/control"
	"quoll/schemas/settings"
)

// Bring gives a running VM each setting of m.Record that can change live. note is for the journal. The caller must
// hold the VM's update lock.
//
// It may be cut off at any step, and then run again. So the session never claims a key or a socket that the VM may
// lack, nor lacks a certificate that credd may use.
func (m Machine) Bring(vm store.VM, session store.Session, note string) error {
	next := session.Settings.WithLive(m.Record.Settings)
	m.Record.Settings = next
	keys, err := m.loadKeys(&session)
	if err != nil {
		return err
	}
	session.Certificates = string(keys.Trust.Certificates)
	dropRemoved(&session, next)
	if err := vm.SetSession(session); err != nil {
		return err
	}
	var added boundPorts
	defer added.close()
	numbers, err := rebind(vm, &session, next.Publish, &added)
	if err != nil {
		return err
	}
	if err := tellCredd(vm, keys); err != nil {
		return err
	}
	if err := tellNetd(vm, session, next, note, nil); err != nil {
		return err
	}
	for i, number := range numbers {
		if err := client.Publish(vm, number, added.sockets[i].File); err != nil {
			return err
		}
	}
	// The guest has no say in what the host enforces, so its failure is not ours.
	if err := client.UpdateGuest(vm, m.guestSetup(vm.Name, keys)); err != nil {
		report.Say(fmt.Sprintf("warning: the guest has not taken in the change, and may need a restart to use it: %v",
			err))
	}
	added.announce()
	session.Settings = &next
	keys.recordIn(&session)
	return vm.SetSession(session)
}

// ChangeGrants gives a running VM the grants and pins of m.Record, and as little else as it can. The caller must hold
// the VM's update lock.
func (m Machine) ChangeGrants(vm store.VM, session store.Session, note string) error {
	stored, running := m.Record.Settings, session.Settings
	if dependsOnGrants(stored) || dependsOnGrants(*running) {
		return m.Bring(vm, session, note)
	}
	running.Allow = stored.Allow
	running.Resolve = stored.Resolve
	running.Never = stored.Never
	if len(running.APIs) > 0 {
		// The grants decide whether credd allows the provider's tools.
		m.Record.Settings = *running
		keys, err := m.loadKeys(&session)
		if err != nil {
			return err
		}
		if err := tellCredd(vm, keys); err != nil {
			return err
		}
	}
	if err := tellNetd(vm, session, *running, note, nil); err != nil {
		return err
	}
	return vm.SetSession(session)
}

// dependsOnGrants reports whether a change of grants may also change the VM's keys, rules or package mirrors.
func dependsOnGrants(spec config.Spec) bool {
	return len(spec.Mirrors) > 0 || len(spec.StorageRules) > 0
}

// Answer settles the connections that netd holds for want of a grant. A target that it lets through stays on the
// supervisor's allow-list until the next change, which a call with no answers is. The caller must hold the VM's
// update lock.
func Answer(vm store.VM, session store.Session, answers ...settings.Answer) error {
	return tellNetd(vm, session, *session.Settings, "", answers)
}

// SecretChange returns what brings a running VM's credd to a secret's stored value.
func SecretChange(home *store.Home, name string) (control.Change, error) {
	value, err := home.Secret(name)
	if err != nil {
		return control.Change{}, err
	}
	change, err := plan.SecretChange(name, value)
	return withNote(change, "secret set "+name), err
}

// SecretRemoval returns what stops a running VM's credd from sending a secret.
func SecretRemoval(name string) (control.Change, error) {
	change, err := plan.SecretChange(name, "")
	return withNote(change, "secret rm "+name), err
}

// withNote has a change journalled, unless the note is empty.
func withNote(change control.Change, note string) control.Change {
	if note != "" {
		change.Kind = audit.EventChange
		change.Note = note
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

func tellNetd(vm store.VM, session store.Session, spec config.Spec, note string, answers []settings.Answer) error {
	network := plan.Network{Sockets: session.Sockets, ProxyAddresses: session.Proxies}
	change, err := plan.NetdChange(spec, network, answers)
	if err != nil {
		return err
	}
	return client.Change(vm, withNote(change, note))
}

// dropRemoved takes from a session the secrets and ports that next lacks.
func dropRemoved(session *store.Session, next config.Spec) {
	kept := *session.Settings
	kept.Secrets = slices.DeleteFunc(slices.Clone(kept.Secrets), func(secret config.Secret) bool {
		return !next.HasSecret(secret.Name)
	})
	var asked, bound []config.Port
	for i, port := range kept.Publish {
		if slices.Contains(next.Publish, port) {
			asked = append(asked, port)
			bound = append(bound, session.Ports[i])
		}
	}
	for number, port := range session.Sockets {
		if !slices.Contains(asked, port) {
			session.Sockets[number] = config.Port{}
		}
	}
	kept.Publish = asked
	session.Ports = bound
	session.Settings = &kept
}

// rebind binds, in added, the wanted ports that the session lacks, and returns the supervisor's number for each new
// socket.
func rebind(vm store.VM, session *store.Session, wanted []config.Port, added *boundPorts) ([]int, error) {
	asked, bound := session.Settings.Publish, session.Ports
	free, err := freeSocketNumbers(vm, session, maxSocketsPerPort*(len(wanted)-len(asked)))
	if err != nil {
		return nil, err
	}
	// From here on a socket may be at any of those numbers.
	if err := vm.SetSession(*session); err != nil {
		return nil, err
	}
	session.Ports = nil
	for _, port := range wanted {
		if i := slices.Index(asked, port); i >= 0 {
			session.Ports = append(session.Ports, bound[i])
			continue
		}
		newlyBound, err := added.bind(port)
		if err != nil {
			return nil, err
		}
		session.Ports = append(session.Ports, newlyBound)
	}
	for i, port := range added.asked {
		session.Sockets[free[i]] = port
	}
	return free[:len(added.asked)], nil
}

// freeSocketNumbers returns at least so many numbers that the session shows as free. It has the supervisor close
// whatever it still holds at each, which is how a port is withdrawn.
func freeSocketNumbers(vm store.VM, session *store.Session, least int) ([]int, error) {
	var free []int
	for number := 0; number < len(session.Sockets) || len(free) < least; number++ {
		if number == len(session.Sockets) {
			session.Sockets = append(session.Sockets, config.Port{})
		}
		if session.Sockets[number] != (config.Port{}) {
			continue
		}
		if err := client.Publish(vm, number, nil); err != nil {
			return nil, err
		}
		free = append(free, number)
	}
	return free, nil
}
