package boot

import (
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/store/flock"
)

// RenewerCommand is the quoll command that renews a VM's keys while it runs. It closes its stdout once it watches.
const RenewerCommand = "renew-keys"

// RenewerLock returns the file that a VM's renewer keeps locked. It has no place in the order of locks.
func RenewerLock(vm store.VM) string { return filepath.Join(vm.Dir, "renewer.lock") }

// RenewableSecrets names the stored secrets of a VM that expire, but for those that it took from its caller.
func RenewableSecrets(home *store.Home, spec config.Spec, fromCaller []string) (names []string) {
	for _, secret := range spec.Secrets {
		record, err := home.SecretRecord(secret.Name)
		if err == nil && record.Renewal != nil && !slices.Contains(fromCaller, secret.Name) {
			names = config.Union(names, secret.Name)
		}
	}
	return names
}

// StartRenewer gives a running VM a renewer, if it needs one and has none. That outlives this process.
func (in Instance) StartRenewer(vm store.VM) {
	spec := in.Record.Settings
	isNeeded := len(spec.AWS) > 0 || len(RenewableSecrets(in.Home, spec, nil)) > 0
	if !isNeeded || flock.IsHeld(RenewerLock(vm)) {
		return
	}
	if err := in.startRenewer(vm.Name); err != nil {
		report.Say(fmt.Sprintf("warning: the keys of %s will not be renewed: %v", vm.Name, err))
	}
}

func (in Instance) startRenewer(name string) error {
	data, state := in.Home.Dirs()
	renewer := exec.Command(in.Install.Command(), RenewerCommand, name, data, state)
	renewer.Dir = "/"
	renewer.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	ready, err := renewer.StdoutPipe()
	if err != nil {
		return err
	}
	if err := renewer.Start(); err != nil {
		return err
	}
	_, _ = io.Copy(io.Discard, ready)  // It only ever ends.
	go func() { _ = renewer.Wait() }() // It journals its own failures.
	return nil
}
