package secret

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/client"
	"quoll/cli/internal/config/awsgrant"
	"quoll/cli/internal/desktop"
	"quoll/cli/internal/plan"
	"quoll/cli/internal/renewal"
	"quoll/cli/internal/store"
	"quoll/cli/internal/store/flock"
	"quoll/cli/internal/store/journalstore"
	"quoll/cli/internal/vm"
	"quoll/cli/internal/workdir"
	"quoll/internal/audit"
	"quoll/internal/hint"
	"quoll/schemas/control"
	planschema "quoll/schemas/plan"
)

// This file has a VM's renewer: a quoll process with no terminal, which lasts as long as the VM has a key that expires.
// Each VM has its own, so that none depends on another VM's service or session. They take turns under each secret's
// lock, so the first to find a value due renews it for all, and the others only pass the new one on.

const (
	// A guest's request waits while its key is renewed, so the journal is read often. The store is read less often.
	journalInterval = 200 * time.Millisecond
	storeInterval   = 2 * time.Second

	// probeTimeout outlasts other commands' tests of whether there is a renewer.
	probeTimeout = 200 * time.Millisecond
)

type renewer struct {
	manager vm.Manager
	vm      store.VM
	vmID    string
	cursor  journalstore.Cursor

	// sent has the time at which each value that credd was last sent had been stored.
	sent map[string]time.Time
	// told has the last failure of each secret that has been journalled.
	told map[string]string
	// profiles has what is known of each AWS profile, by its secret's name.
	profiles map[string]*profileState
}

type profileState struct {
	tried time.Time
	value string
}

// Renew is the renewer of the VM with that name. It calls sayReady once it can miss nothing, and returns when the VM
// no longer needs it or has another.
func Renew(ctx context.Context, m vm.Manager, name string, sayReady func()) error {
	v, record, err := m.Find(name)
	if err != nil {
		return err
	}
	r := &renewer{
		manager:  m,
		vm:       v,
		vmID:     record.ID,
		cursor:   m.Journal(name).End(),
		sent:     map[string]time.Time{},
		told:     map[string]string{},
		profiles: map[string]*profileState{},
	}
	// It looks again once it has let go of the lock, in case another was turned away just before that.
	for ctx.Err() == nil && r.needs().isAny() {
		lock, err := flock.File(boot.RenewerLock(v), flock.Exclusive, probeTimeout)
		if errors.Is(err, flock.ErrLocked) || errors.Is(err, os.ErrNotExist) {
			return nil
		}
		if err != nil {
			return err
		}
		sayReady()
		r.watch(ctx)
		_ = lock.Close() // Nothing was written to it.
	}
	return nil
}

// needs are the keys of a running VM that expire.
type needs struct {
	secrets  []string
	profiles []awsgrant.Grant
}

func (n needs) isAny() bool { return len(n.secrets)+len(n.profiles) > 0 }

func (r *renewer) needs() needs {
	record, err := r.vm.Record()
	if err != nil || record.ID != r.vmID || !r.vm.Supervised() {
		return needs{}
	}
	state, err := r.vm.RunState()
	if err != nil || state.Settings == nil {
		return needs{}
	}
	return needs{
		secrets:  boot.RenewableSecrets(r.manager.Home, *state.Settings, state.CallersSecrets),
		profiles: state.Settings.AWS,
	}
}

func (r *renewer) watch(ctx context.Context) {
	var lastLook time.Time
	for ; ctx.Err() == nil && r.vm.Supervised(); time.Sleep(journalInterval) {
		rejected := r.readRejections()
		if len(rejected) == 0 && time.Since(lastLook) < storeInterval {
			continue
		}
		lastLook = time.Now()
		wanted := r.needs()
		if !wanted.isAny() {
			return
		}
		for _, name := range wanted.secrets {
			r.tell(ctx, name, r.followSecret(ctx, name, slices.Contains(rejected, name)))
		}
		for _, name := range rejected {
			i := slices.IndexFunc(wanted.profiles, func(g awsgrant.Grant) bool { return g.SecretName() == name })
			if i >= 0 {
				r.tell(ctx, name, r.followProfile(ctx, wanted.profiles[i]))
			}
		}
	}
}

// readRejections returns the names that credd has asked about. They only ever choose among the VM's own secrets.
func (r *renewer) readRejections() (names []string) {
	lines, _ := r.manager.Journal(r.vm.Name).Read(&r.cursor) // If one is missed, credd asks again.
	for _, line := range lines {
		isQuestion := line.Kind == audit.EventRejected && line.Source == planschema.Credd
		if isQuestion && !slices.Contains(names, line.Secret) {
			names = append(names, line.Secret)
		}
	}
	return names
}

// followSecret renews a secret if that is wanted, and gives credd any value that it lacks. A rejection always gets an
// answer, since a request waits for it.
func (r *renewer) followSecret(ctx context.Context, name string, isRejected bool) error {
	home := r.manager.Home
	stored, err := home.SecretRecord(name)
	if err != nil {
		return err
	}
	sent, hasSent := r.sent[name]
	isUnannouncedLoss := renewal.IsLost(stored) && r.told[name] == ""
	if !isRejected && !isUnannouncedLoss && sent.Equal(stored.Set) &&
		!renewal.IsWanted(stored, renewal.IfDue, time.Now()) {
		return nil
	}

	// The lock lasts until credd has the value, so that a removal cannot come between the read and that.
	lock, err := home.LockSecret(name)
	if err != nil {
		return err
	}
	defer lock.Close()
	stored, err = home.SecretRecord(name)
	if err != nil {
		return err
	}
	cause := renewal.IfDue
	if isRejected && (!hasSent || sent.Equal(stored.Set)) {
		cause = renewal.Rejected // Otherwise there is a newer value already.
	}
	_, renewErr := renewal.Renew(ctx, home, name, cause)
	stored, err = home.SecretRecord(name)
	if err != nil {
		return err
	}
	if renewErr == nil && renewal.IsLost(stored) {
		renewErr = renewal.ErrLoginLost
	}
	value, err := boot.StoredValue(home, name)
	if err != nil {
		return errors.Join(renewErr, err)
	}
	isNew := hasSent && !sent.Equal(stored.Set)
	if err := r.send(value, isNew); err != nil {
		return errors.Join(renewErr, err)
	}
	r.sent[name] = stored.Set
	return renewErr
}

// followProfile answers credd, which asks when a profile's keys are about to expire or have been turned down.
func (r *renewer) followProfile(ctx context.Context, grant awsgrant.Grant) error {
	name := grant.SecretName()
	if r.profiles[name] == nil {
		r.profiles[name] = &profileState{}
	}
	state := r.profiles[name]
	old := state.value
	var renewErr error
	if now := time.Now().Round(0); now.Sub(state.tried).Abs() >= renewal.MinInterval { // By the wall clock.
		state.tried = now
		var value string
		if value, renewErr = renewal.AWSKeys(ctx, r.manager.Home, grant.Profile); renewErr == nil {
			state.value = value
		}
	}
	answer := plan.SecretValue{Name: name, Value: state.value, Renewable: true, Unchanged: state.value == old}
	return errors.Join(renewErr, r.send(answer, state.value != old))
}

func (r *renewer) send(value plan.SecretValue, isNew bool) error {
	change, err := value.Change()
	if err != nil {
		return err
	}
	if isNew {
		change.Lines = []control.Line{{Kind: audit.EventRenew, Target: value.Name}}
		delete(r.told, value.Name)
	}
	return client.Change(r.vm, change)
}

// tell journals a failure, and shows it on the desktop, unless it is the same as the last.
func (r *renewer) tell(ctx context.Context, name string, err error) {
	if err == nil || ctx.Err() != nil || client.Status(r.vm).State != control.Running {
		return
	}
	problem, advice := hint.Split(err)
	if advice != "" {
		problem += "; " + advice
	}
	if r.told[name] == problem {
		return
	}
	r.told[name] = problem
	r.manager.Note(r.vm.Name, r.vmID, audit.Event{Kind: audit.EventRenew, Target: name, Reason: problem})
	record, _ := r.vm.Record() // It only says where not to look for the notifier.
	desktop.Notify(ctx, workdir.Projects(record.Settings), name+" could not be renewed",
		"See why with: quoll events "+r.vm.Name)
}
