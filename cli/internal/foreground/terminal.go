package foreground

import (
	"slices"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/vm"
)

// TerminalPolicy returns the policy of a command whose flags may have a --clipboard of their own.
func TerminalPolicy(m vm.Manager, flags config.Layer) (attach.TerminalPolicy, error) {
	typed, given := flags.Values[config.KeyClipboard]
	if !given {
		return attach.TerminalPolicy{}, nil
	}
	allowed := slices.Contains(typed, "true")
	policy := attach.TerminalPolicy{MayWriteClipboard: func() bool { return allowed }}
	if allowed {
		return policy, m.Limits.CheckClipboard()
	}
	return policy, nil
}

// completeTerminalPolicy adds the filter, and unless the command has its own, the VM's setting for the clipboard.
func completeTerminalPolicy(m vm.Manager, v store.VM, policy *attach.TerminalPolicy) error {
	worker, err := m.Worker()
	if err != nil {
		return err
	}
	policy.RunFilter = worker.FilterTerminal
	if policy.MayWriteClipboard == nil {
		policy.MayWriteClipboard = func() bool {
			record, err := v.Record()
			return err == nil && record.Settings.Clipboard && m.Limits.CheckClipboard() == nil
		}
	}
	return nil
}

func sayClipboardBlocked(m vm.Manager) {
	message := "blocked a write to your clipboard"
	if m.Limits.CheckClipboard() == nil {
		message += "; to allow it, add --clipboard"
	}
	report.Say(message)
}
