package approval

import (
	"context"
	"os"
	"sync"

	"quoll/cli/internal/ask"
	"quoll/cli/internal/desktop"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/vm"
	"quoll/cli/internal/workdir"
)

// Announce shows a desktop notification for each of a VM's questions, and with onStderr prints it too, until stop
// is called. If several commands announce for one VM, only one of them notifies the desktop.
func Announce(m vm.Manager, v store.VM, record store.Record, onStderr bool) (stop func()) {
	if !record.Settings.Ask {
		return func() {}
	}
	ctx, cancel := context.WithCancel(context.Background())
	var announcing sync.WaitGroup
	announcing.Go(func() {
		var notifyLock *os.File
		defer func() { _ = notifyLock.Close() }() // Closing nil does nothing.
		questions := &ask.Follower{Journal: m.Journal(v.Name), VMID: record.ID}
		questions.Announce(ctx, func(q ask.Question) {
			if onStderr {
				report.Advise("holding a connection to "+q.Target, "answer with `quoll approve "+v.Name+"`")
			}
			if notifyLock == nil {
				notifyLock = v.LockNotify()
			}
			if notifyLock != nil {
				title := v.Name + " wants to reach " + q.Target
				desktop.Notify(ctx, workdir.Projects(record.Settings), title, "Answer with: quoll approve "+v.Name)
			}
		})
	})
	return func() {
		cancel()
		announcing.Wait()
	}
}
