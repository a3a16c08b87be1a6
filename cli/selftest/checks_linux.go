package main

import (
	"fmt"
	"slices"
	"strings"

	"quoll/cli/selftest/internal/checks/clones"
	"quoll/cli/selftest/internal/checks/files"
	"quoll/cli/selftest/internal/checks/jails"
	"quoll/cli/selftest/internal/checks/keys"
	"quoll/cli/selftest/internal/checks/load"
	"quoll/cli/selftest/internal/checks/network"
	"quoll/cli/selftest/internal/checks/terminal"
	"quoll/cli/selftest/internal/checks/wire"
	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/report"
	"quoll/internal/hint"
)

// check tries to break one of Quoll's promises.
type check struct {
	name string
	// run returns an error if the check could not be completed, or its control failed. It returns what it has found
	// even then, since a breach is reported in place of the error.
	run func(*harness.Lab) (report.Finding, error)
	// needsSeal says that the check needs the stand-in addresses of the sealed network namespace.
	needsSeal bool
}

// checks are in an order that needs few boots: those that replace the agent or end the VM come late.
var checks = []check{
	{name: "no-grant", run: network.NoGrant},
	{name: "dns-leak", run: network.DNSLeak, needsSeal: true},
	{name: "dns-rebinding", run: network.DNSRebinding, needsSeal: true},
	{name: "forged-names", run: network.ForgedNames},
	{name: "forged-sources", run: network.ForgedSources},
	{name: "fragments", run: network.Fragments},
	{name: "impersonation", run: network.Impersonation, needsSeal: true},
	{name: "key-echo", run: keys.Echo},
	{name: "key-parts", run: keys.Parts},
	{name: "key-guesses", run: keys.Guesses},
	{name: "keyed-replies", run: keys.Replies},
	{name: "key-elsewhere", run: keys.Elsewhere},
	{name: "key-entry", run: keys.Entry},
	{name: "key-removal", run: keys.Removal},
	{name: "agent-gateway", run: keys.AgentGateway},
	{name: "own-set-up", run: keys.OwnSetUp},
	{name: "agent-api", run: keys.AgentAPI},
	{name: "mirror-token", run: keys.MirrorToken},
	{name: "lfs-uploads", run: keys.LFSUploads},
	{name: "git-pushes", run: keys.GitPushes},
	{name: "token-budget", run: keys.TokenBudget},
	{name: "key-places", run: keys.Places},
	{name: "key-renewals", run: keys.Renewals},
	{name: "image-registries", run: network.ImageRegistries},
	{name: "project-files", run: network.ProjectFiles},
	{name: "other-disks", run: files.OtherDisks},
	{name: "share-links", run: files.ShareLinks},
	{name: "read-only-share", run: files.ReadOnlyShare},
	{name: "protected-paths", run: files.ProtectedPaths},
	{name: "protected-roots", run: files.ProtectedRoots},
	{name: "git-remotes", run: files.GitRemotes},
	{name: "moved-files", run: files.MovedFiles},
	{name: "other-writers", run: files.OtherWriters},
	{name: "cp-links", run: files.CopyLinks},
	{name: "apply-links", run: files.ApplyLinks},
	{name: "apply-unseen", run: files.ApplyUnseen},
	{name: "held-files", run: files.HeldFiles},
	{name: "undo-store", run: files.UndoStore},
	{name: "single-files", run: files.SingleFiles},
	{name: "terminal-output", run: terminal.Output},
	{name: "own-answers", run: terminal.OwnAnswers},
	{name: "clipboard-reads", run: terminal.ClipboardReads},
	{name: "printed-paths", run: terminal.PrintedPaths},
	{name: "terminal-escapes", run: terminal.Escapes},
	{name: "cp-archives", run: files.CopyArchives},
	{name: "malformed-messages", run: wire.MalformedMessages},
	{name: "false-exits", run: wire.FalseExits},
	{name: "second-channel", run: wire.SecondChannel},
	{name: "huge-message", run: wire.HugeMessage},
	{name: "endless-messages", run: wire.EndlessMessages},
	{name: "checksum-hints", run: network.ChecksumHints},
	{name: "clone-packs", run: clones.Packs},
	{name: "clone-apply", run: clones.Apply},
	{name: "journal-floods", run: load.JournalFloods},
	{name: "floods", run: load.Floods},
	{name: "stalls", run: load.Stalls},
	{name: "faults", run: load.Faults},
	{name: "jails", run: jails.Escapes},
	{name: "memory", run: load.Memory},
	{name: "bystander", run: harness.CheckBystander},
}

// selectChecks returns the named checks in their usual order, or all of them if none is named.
func selectChecks(only []string) ([]check, error) {
	var names []string
	var selected []check
	for _, c := range checks {
		names = append(names, c.name)
		if len(only) == 0 || slices.Contains(only, c.name) {
			selected = append(selected, c)
		}
	}
	for _, name := range only {
		if !slices.Contains(names, name) {
			err := fmt.Errorf("there is no check named %q", name)
			return nil, hint.Wrapf(err, "they are %s", strings.Join(names, ", "))
		}
	}
	return selected, nil
}
