package vm

import (
	"errors"
	"fmt"

	"quoll/cli/internal/client"
	"quoll/cli/internal/config"
	"quoll/cli/internal/store"
	"quoll/cli/internal/store/secretstore"
	"quoll/internal/hint"
)

// An Edit returns the record that a VM is to have. It runs under the VM's update lock.
type Edit func(old store.Record) (store.Record, error)

// Update stores an edit of a VM's record, and applies what it can if the VM runs. If that fails, it undoes both.
// The note goes in the journal. It returns the JSON keys of the settings that wait for a restart.
func (m Manager) Update(v store.VM, note string, edit Edit) (pending []string, _ error) {
	lock, old, err := LockRecord(v)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if err := checkProtocolIfRunning(v); err != nil {
		return nil, err
	}
	next, err := edit(old)
	if err != nil {
		return nil, err
	}
	if err := m.checkUpdate(old, next.Settings); err != nil {
		return nil, err
	}
	running, err := m.saveAndReconcile(v, next, note)
	if err != nil && running {
		return nil, m.undoUpdate(v, old, err)
	}
	if err != nil {
		return nil, err
	}
	if !running {
		m.NoteChange(v.Name, next.ID, note)
	}
	pending = Pending(v, next)
	if running && (old.CommandTerminal != next.CommandTerminal || old.CommandStdin != next.CommandStdin) {
		pending = config.Union(pending, "command")
	}
	return pending, nil
}

// checkProtocolIfRunning refuses a VM that another version of Quoll runs, since no update could reach it or be undone.
func checkProtocolIfRunning(v store.VM) error {
	err := client.CheckProtocol(v)
	if errors.Is(err, client.ErrOtherVersion) && hasBooted(v) {
		return err
	}
	return nil
}

// checkUpdate judges only what is new. A share that has gone, or a cap that has come, must not prevent its own cure.
func (m Manager) checkUpdate(old store.Record, s config.Spec) error {
	if s.Image != old.Settings.Image {
		return hint.New("a VM's disk lies over its image, so that cannot change",
			"create another VM, and keep data that is to move in a volume")
	}
	if s.DiskBytes < old.Settings.DiskBytes {
		return fmt.Errorf("its disk can grow from %s, and cannot shrink; it takes only the space that is in use",
			config.Size(old.Settings.DiskBytes))
	}
	added := m.Limits.Defaults().Plus(s.Minus(old.Settings))
	added.Image = s.Image
	for _, secret := range added.Secrets {
		_, err := m.Secret(secret.Name)
		if errors.Is(err, secretstore.ErrNoSecret) && !old.Ephemeral {
			return hint.Wrapf(err, "run `quoll secret set %s` first", secret.Name)
		}
	}
	return m.CheckUsable(added)
}

func (m Manager) saveAndReconcile(v store.VM, record store.Record, note string) (running bool, _ error) {
	if err := v.Save(record); err != nil {
		return false, err
	}
	return client.IfRunning(v, func(state store.RunState) error {
		instance, err := m.Instance(record)
		if err != nil {
			return err
		}
		return instance.Reconcile(v, state, note)
	})
}

// undoUpdate returns the update's error, with what has become of the VM.
func (m Manager) undoUpdate(v store.VM, old store.Record, cause error) error {
	if _, err := m.saveAndReconcile(v, old, "undo a failed update"); err != nil {
		return SuggestRestart(fmt.Errorf("%s may run with a part of the change: %w", v.Name, cause))
	}
	return fmt.Errorf("%s is as it was: %w", v.Name, cause)
}

// UpdateGrants is Update for an edit of the grants alone. It is never undone, since it may have taken one away.
// The edit returns the note for the journal.
func (m Manager) UpdateGrants(v store.VM, edit func(*store.Record) (note string, _ error)) error {
	lock, record, err := LockRecord(v)
	if err != nil {
		return err
	}
	defer lock.Close()
	note, err := edit(&record)
	if err != nil {
		return err
	}
	if err := v.Save(record); err != nil {
		return err
	}
	running, err := client.IfRunning(v, func(state store.RunState) error {
		instance, err := m.Instance(record)
		if err != nil {
			return err
		}
		return instance.ChangeGrants(v, state, note)
	})
	if err != nil {
		err = fmt.Errorf("the change is stored, but %s may still run with its old grants: %w", v.Name, err)
		return SuggestRestart(err)
	}
	if !running {
		m.NoteChange(v.Name, record.ID, note)
	}
	return nil
}

// Pending returns the JSON keys of the stored settings that are not in force. It is never nil.
func Pending(v store.VM, stored store.Record) []string {
	inForce, _ := v.RecordInForce() // The caller has just read the same record.
	return append([]string{}, config.Differences(inForce.Settings, stored.Settings)...)
}

// SuggestRestart is for a change that is stored, and has not reached the running VM.
func SuggestRestart(err error) error {
	if errors.Is(err, client.ErrOtherVersion) {
		return err // Its own hint says so.
	}
	return hint.Wrap(err, "stop it and start it again")
}
