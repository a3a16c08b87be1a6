// Package vm has a VM's life cycle: create, start, update, stop and remove. The commands and the MCP server call it.
//
// It takes the locks that package store describes, and keeps a VM's clones in step. It decides nothing about
// confinement, which is package plan's job, and it believes nothing that a guest says about its own state.
package vm

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/client"
	"quoll/cli/internal/config"
	"quoll/cli/internal/limits"
	"quoll/cli/internal/store"
	"quoll/cli/internal/workdir"
	"quoll/internal/hint"
	"quoll/internal/install"
)

// A Manager acts on one user's VMs, within the limits that this machine sets.
type Manager struct {
	*store.Home
	Limits limits.Limits

	// LongLived says that the ephemeral VMs which it launches may last for hours.
	LongLived bool
}

// NewRecord returns the record of a VM that is still to be made, with an id of its own.
func NewRecord(s config.Spec) store.Record {
	return store.Record{ID: NewID(), Created: time.Now().UTC(), Settings: s}
}

// NewID returns a random id. Unlike a name, it is never used for a second VM.
func NewID() string {
	id := make([]byte, 16)
	_, _ = rand.Read(id) // It never fails.
	return hex.EncodeToString(id)
}

// Find returns a VM and its stored record.
func (m Manager) Find(name string) (store.VM, store.Record, error) {
	v, err := m.VM(name)
	if err != nil {
		return v, store.Record{}, err
	}
	record, err := v.Record()
	return v, record, err
}

// FindRunning returns a VM that has a supervisor, with the settings that are in force.
func (m Manager) FindRunning(name string) (store.VM, store.Record, error) {
	v, err := m.VM(name)
	if err != nil {
		return v, store.Record{}, err
	}
	record, err := v.RecordInForce()
	if err != nil {
		return v, record, err
	}
	if !v.Supervised() {
		return v, record, NotRunning(name)
	}
	return v, record, nil
}

// FindReady is FindRunning for a command that needs the guest to answer.
func (m Manager) FindReady(name string) (store.VM, store.Record, error) {
	v, record, err := m.FindRunning(name)
	if err != nil {
		return v, record, err
	}
	return v, record, client.CheckNotPaused(v)
}

// Exists reports false only if there is certainly no VM of that name.
func (m Manager) Exists(name string) bool {
	_, err := m.VM(name)
	return !errors.Is(err, store.ErrNoVM)
}

// NotRunning is the error for a command that needs a stopped VM to run.
func NotRunning(name string) error {
	return hint.Wrapf(fmt.Errorf("%s is not running", name), "start it with `quoll start %s`", name)
}

// NotKept is the error for a command that cannot act on an ephemeral VM.
func NotKept(name string) error {
	return hint.New(name+" lasts for one run", "make a VM to keep with `quoll create`")
}

// LockRecord takes a VM's update lock, and reads its record. No other command changes that until the file is closed.
func LockRecord(v store.VM) (*os.File, store.Record, error) {
	lock, err := v.LockUpdate()
	if err != nil {
		return nil, store.Record{}, err
	}
	record, err := v.Record()
	if err != nil {
		return nil, record, errors.Join(err, lock.Close())
	}
	return lock, record, nil
}

// LockIfIdle reports whether no guest of that name runs. If so, none can start until unlock is called.
// A VM that has been removed is idle too.
func (m Manager) LockIfIdle(name string) (unlock func(), idle bool) {
	v, err := m.VM(name)
	if err != nil {
		return func() {}, errors.Is(err, store.ErrNoVM)
	}
	lock, err := v.LockRun(0)
	if err != nil {
		return func() {}, false
	}
	return lock.Release, true
}

// Worker returns what runs one-shot jobs in their jails.
func (m Manager) Worker() (boot.Worker, error) {
	installation, err := install.Find()
	return boot.Worker{Install: installation, Limits: m.Limits}, err
}

// Instance returns what starts a supervisor for that record, or changes one that runs.
func (m Manager) Instance(record store.Record) (boot.Instance, error) {
	installation, err := install.Find()
	instance := boot.Instance{Install: installation, Limits: m.Limits, Home: m.Home, Record: record}
	instance.IsBrief = record.Ephemeral && !m.LongLived
	return instance, err
}

// FindHere names the one VM that shares the working directory.
func (m Manager) FindHere() (string, error) {
	here, err := workdir.Real()
	if err != nil {
		return "", err
	}
	vms, err := m.VMs()
	if err != nil {
		return "", err
	}
	holdsHere := func(share config.Share) bool {
		_, inside := config.Within(share.Host, here)
		return inside
	}
	var names []string
	for _, v := range vms {
		if record, err := v.Record(); err == nil && slices.ContainsFunc(record.Settings.Shares, holdsHere) {
			names = append(names, v.Name)
		}
	}
	switch len(names) {
	case 0:
		return "", hint.New("no VM has this folder", "give a VM's name, or make one with `quoll agent shell`")
	case 1:
		return names[0], nil
	default:
		return "", hint.New("several VMs have this folder", "name one of "+strings.Join(names, ", "))
	}
}
