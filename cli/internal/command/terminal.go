package command

import (
	"github.com/spf13/cobra"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
)

func clipboardFlag(cmd *cobra.Command, into **bool) {
	cmd.Flags().BoolFunc("clipboard", "let the guest write, never read, your terminal's clipboard; --clipboard=false takes that back", setBool(into))
}

// clipboardOverride returns the policy of a command that may have a --clipboard of its own.
func (h home) clipboardOverride(flag *bool) (attach.TerminalPolicy, error) {
	if flag == nil {
		return attach.TerminalPolicy{}, nil
	}
	policy := attach.TerminalPolicy{MayWriteClipboard: func() bool { return *flag }}
	if *flag {
		return policy, h.limits.CheckClipboard()
	}
	return policy, nil
}

// completeTerminalPolicy adds the filter, and unless the command has its own, the VM's setting for the clipboard.
func (h home) completeTerminalPolicy(policy *attach.TerminalPolicy, vm store.VM) error {
	worker, err := h.worker()
	if err != nil {
		return err
	}
	policy.RunFilter = worker.FilterTerminal
	if policy.MayWriteClipboard == nil {
		policy.MayWriteClipboard = func() bool {
			record, err := vm.Record()
			return err == nil && record.Settings.Clipboard && h.limits.CheckClipboard() == nil
		}
	}
	return nil
}

func (h home) sayClipboardBlocked() {
	message := "blocked a write to your clipboard"
	if h.limits.CheckClipboard() == nil {
		message += "; to allow it, add --clipboard"
	}
	report.Say(message)
}
