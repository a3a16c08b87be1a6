package boot

import (
	"errors"
	"fmt"
	"slices"

	"quoll/cli/internal/client"
	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/audit"
	"quoll/schemas/control"
	"quoll/schemas/plan"
	"quoll/schemas/settings"
)

// ChangeGrants gives a running VM the grants and pins of m.Record. It must be the caller's turn.
func (m Machine) ChangeGrants(vm store.VM, session store.Session, note string) error {
	stored := m.Record.Settings
	if len(stored.Mirrors)+len(stored.StorageRules)+len(session.Settings.Mirrors)+len(session.Settings.StorageRules) > 0 {
		return m.Bring(vm, session, note) // What credd and the guest have of those depends on the grants.
	}
	session.Settings.Allow, session.Settings.Resolve, session.Settings.Never = stored.Allow, stored.Resolve, stored.Never
	if err := m.renewAPIs(vm, session); err != nil {
		return err
	}
	if err := tellNetd(vm, session, *session.Settings, note); err != nil {
		return err
	}
	return vm.SetSession(session)
}

func tellCredd(vm store.VM, config settings.Credd) error {
	blob, err := settings.CreddChangeCodec.Marshal(settings.CreddChange{Whole: config})
	if err != nil {
		return err
	}
	return client.Change(vm, control.Change{Role: plan.Credd, Settings: blob})
}

// renewAPIs tells credd whether the session's grants allow the provider's tools.
func (m Machine) renewAPIs(vm store.VM, session store.Session) error {
	if len(session.Settings.APIs) == 0 {
		return nil
	}
	m.Record.Settings = *session.Settings
	keys, err := m.keys(session) // credd has all their values.
	if err != nil {
		return err
	}
	return tellCredd(vm, keys.credd)
}

// Answer settles the connections that are held for a grant. If it lets them through, the floor has that grant
// too, until the next change. With no answer it is such a change. It must be the caller's turn.
func Answer(vm store.VM, session store.Session, answers ...settings.Answer) error {
	return tellNetd(vm, session, *session.Settings, "", answers...)
}

func tellNetd(vm store.VM, session store.Session, s config.Spec, note string, answers ...settings.Answer) error {
	lists := netdLists(s, session)
	lists.Answers = answers
	for _, answer := range answers {
		if answer.Allow {
			s.Allow = append(slices.Clip(s.Allow), answer.Target)
		}
	}
	floor, floorErr := Floor(s, session)
	blob, err := settings.NetdChangeCodec.Marshal(lists)
	if err := errors.Join(floorErr, err); err != nil {
		return err
	}
	change := control.Change{Role: plan.Netd, Settings: blob, Floor: floor, Note: note}
	if note != "" {
		change.Kind = audit.EventChange
	}
	return client.Change(vm, change)
}

// Bring gives a running VM the grants, keys and ports of m.Record. It must be the caller's turn.
//
// It may be cut off at any step, and then run again. So the session never claims a key or a socket
// that the VM may lack, nor lacks a certificate that credd may use.
func (m Machine) Bring(vm store.VM, session store.Session, note string) error {
	next := session.Settings.WithLive(m.Record.Settings)
	m.Record.Settings = next
	keys, err := m.keys(session)
	if err != nil {
		return err
	}
	session.Certificates = string(keys.trusted)
	keepOnly(&session, next)
	if err := vm.SetSession(session); err != nil {
		return err
	}
	var added published
	defer added.close()
	numbers, err := rebind(vm, &session, next.Publish, &added)
	if err != nil {
		return err
	}
	err = tellCredd(vm, keys.credd)
	if err == nil {
		err = tellNetd(vm, session, next, note)
	}
	for i := 0; i < len(numbers) && err == nil; i++ {
		err = client.Publish(vm, numbers[i], added.sockets[i].File)
	}
	if err != nil {
		return err
	}
	// The guest has no say in what the host enforces.
	if err := client.UpdateGuest(vm, m.setup(vm.Name, keys)); err != nil {
		report.Say(fmt.Sprintf("warning: the guest has not taken in the change, and may need a restart to use it: %v", err))
	}
	added.announce()
	session.Settings = &next
	keys.note(&session)
	return vm.SetSession(session)
}

// keepOnly drops from a session the secrets and ports that next lacks.
func keepOnly(session *store.Session, next config.Spec) {
	had := *session.Settings
	had.Secrets = slices.DeleteFunc(slices.Clone(had.Secrets), func(s config.Secret) bool { return !next.HasSecret(s.Name) })
	var asked, bound []config.Port
	for i, port := range had.Publish {
		if slices.Contains(next.Publish, port) {
			asked, bound = append(asked, port), append(bound, session.Ports[i])
		}
	}
	for number, port := range session.Sockets {
		if !slices.Contains(asked, port) {
			session.Sockets[number] = config.Port{}
		}
	}
	had.Publish, session.Ports, session.Settings = asked, bound, &had
}

// rebind closes whatever the supervisor has at a number that the session shows as free, binds the
// ports that it lacks, and returns a number for each new socket.
func rebind(vm store.VM, session *store.Session, wanted []config.Port, added *published) (numbers []int, _ error) {
	had, bound := session.Settings.Publish, session.Ports
	lacking := 2 * (len(wanted) - len(had)) // A port has up to two sockets.
	var free []int
	for number := 0; number < len(session.Sockets) || len(free) < lacking; number++ {
		if number == len(session.Sockets) {
			session.Sockets = append(session.Sockets, config.Port{})
		}
		if session.Sockets[number] == (config.Port{}) {
			if err := client.Publish(vm, number, nil); err != nil {
				return nil, err
			}
			free = append(free, number)
		}
	}
	// From here on a socket may be at any of those.
	if err := vm.SetSession(*session); err != nil {
		return nil, err
	}
	session.Ports = nil
	for _, port := range wanted {
		if i := slices.Index(had, port); i >= 0 {
			session.Ports = append(session.Ports, bound[i])
		} else if err := added.add(port); err != nil {
			return nil, err
		} else {
			session.Ports = append(session.Ports, added.ports[len(added.ports)-1])
		}
	}
	for i, port := range added.asked {
		session.Sockets[free[i]] = port
	}
	return free[:len(added.asked)], nil
}
