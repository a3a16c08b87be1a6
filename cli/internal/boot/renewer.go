package boot

import (
	"fmt"
	"io"
	"os/exec"
	"slices"
	"syscall"

	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
)

// RenewerCommand is the quoll command that renews a VM's keys while it runs. It closes its stdout once it watches.
const RenewerCommand = "renew-keys"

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
func (in Instance) StartRenewer(name string) {
	spec := in.Record.Settings
	if len(spec.AWS) == 0 && len(RenewableSecrets(in.Home, spec, nil)) == 0 {
		return
	}
	if err := in.startRenewer(name); err != nil {
		report.Say(fmt.Sprintf("warning: the keys of %s will not be renewed: %v", name, err))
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
