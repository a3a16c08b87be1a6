package history

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store/historystore"
	"quoll/cli/internal/vm"
)

// maxOrphans bounds the histories whose VMs have gone.
const maxOrphans = 64

// An orphan is a history whose VM has gone.
type orphan struct {
	historystore.History
	usage historystore.Usage
	limit int64
}

// Sweep finishes any undo that was cut off, and removes the checkpoints that are past their bounds.
func Sweep(m vm.Manager) {
	var orphans []orphan
	for _, h := range m.Histories("") {
		record, err := h.Record()
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			continue // `quoll df` shows it.
		}
		switch {
		case record.Undoing != nil:
			report.Warn(resume(m, h))
		case !m.Exists(h.Name):
			orphans = append(orphans, orphan{History: h, usage: h.TotalUsage(record), limit: record.Limit})
		case len(record.Checkpoints) > 1 && time.Since(record.Checkpoints[1].Time) > historystore.MaxAge:
			if locked, err := h.Lock(0); err == nil {
				_, _ = locked.Trim() // If that fails, the next command does it.
				locked.Close()
			}
		}
	}
	slices.SortFunc(orphans, func(a, b orphan) int { return b.usage.Changed.Compare(a.usage.Changed) })
	var newer int64
	for i, o := range orphans {
		isExpired := time.Since(o.usage.Changed) > historystore.MaxAge
		if isExpired || i >= maxOrphans || newer > max(o.limit, config.DefaultUndoBytes) {
			_ = o.Remove(func() bool { return m.Exists(o.Name) }) // If that fails, the next command does it.
		}
		newer += o.usage.Bytes
	}
}

func resume(m vm.Manager, h historystore.History) error {
	locked, err := h.Lock(0)
	if err != nil {
		return nil // The undo is still under way.
	}
	defer locked.Close()
	if locked.Record.Undoing == nil {
		return nil
	}
	if err := locked.ResumeUndo(); err != nil {
		return err
	}
	if _, err := carryOut(context.Background(), m, locked); err != nil {
		return err
	}
	report.Say(report.Escape(fmt.Sprintf("finished an undo of %s that was cut off", locked.Record.Share.Host)))
	return nil
}
