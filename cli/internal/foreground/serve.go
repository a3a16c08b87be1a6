package foreground

import (
	"context"
	"fmt"

	"github.com/coreos/go-systemd/v22/daemon"

	"quoll/cli/internal/approval"
	"quoll/cli/internal/attach"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/vm"
)

// Serve is what a VM's service runs. It starts the VM, waits for it to end, and stops it at a signal.
// It fails if the service manager should start it again.
func Serve(m vm.Manager, name string) error {
	signals := attach.CatchSignals()
	v, record, err := m.Find(name)
	if err != nil {
		return err
	}
	if v.Supervised() {
		report.Say("warning: " + name + " was started outside this service, whose limits it gets at its next start")
	}
	err = exit.Interruptible(signals, func(ctx context.Context) error { return m.Start(ctx, v, record) })
	if exit.IsStatus(err) {
		return stopService(m, v)
	}
	if err != nil {
		return fmt.Errorf("cannot start %s: %w", name, err)
	}
	_, _ = daemon.SdNotify(false, daemon.SdNotifyReady) // Only systemd listens.
	stopAnnouncing := approval.Announce(m, v, record, true)
	defer stopAnnouncing()
	stopWatching := watchClones(m, v, record.Settings)
	defer stopWatching()

	ended := make(chan struct{})
	go func() {
		v.AwaitIdle()
		close(ended)
	}()
	select {
	case <-signals:
		return stopService(m, v)
	case <-ended:
	}
	last := m.LastStop(name, record.ID)
	report.Say(fmt.Sprintf("%s has ended: %s", name, last.Reason))
	if last.Failed {
		return exit.Failed
	}
	return nil
}

func stopService(m vm.Manager, v store.VM) error {
	_, _ = daemon.SdNotify(false, daemon.SdNotifyStopping) // Only systemd listens.
	return m.Stop(v)
}
