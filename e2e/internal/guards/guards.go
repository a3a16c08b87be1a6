// Package guards lists the guards that the tests switch off one at a time, and finds their markers in the source.
// A guard is switched off as its program is compiled, so no program that is shipped has a switch.
package guards

import "slices"

// A Guard is something that holds an attacker back, and that a check of the self-test depends on.
type Guard struct {
	Name string

	// Check must find a breach when the guard is off.
	Check string

	// Markers switch it off. Where two layers each hold alone, both are switched off.
	Markers Markers
}

// Markers has, for each program that is to be built again, the names of the markers to apply.
// Package mutate says how a marker is written.
type Markers map[string][]string

// All lists every guard.
var All = slices.Concat(networkGuards, keyGuards, apiGuards, fileGuards, processGuards)

var networkGuards = []Guard{
	{"grants and the floor", "no-grant", Markers{"supervisor": {"floor"}, "netd": {"grants"}}},
	{"names with no grant", "dns-leak", Markers{"netd": {"names-with-no-grant"}}},
	{"public answers and the floor", "dns-rebinding", Markers{"supervisor": {"floor"}, "netd": {"public-answers"}}},
	{"claims", "forged-names", Markers{"netd": {"claims"}}},
	{"source MAC", "forged-sources", Markers{"netd": {"source-mac"}}},
	{"source address", "forged-sources", Markers{"netd": {"source-address", "route-to-the-guest"}}},
	{"IPv4 fragments", "fragments", Markers{"netd": {"ipv4-fragments"}}},
	{"IPv6 fragments", "fragments", Markers{"netd": {"ipv6-fragments"}}},
	{"DHCP", "impersonation", Markers{"netd": {"dhcp"}}},
	{"checksums", "checksum-hints", Markers{"netd": {"checksums"}}},
	{"look-ups at once", "floods", Markers{"netd": {"look-ups-at-once"}}},
	{"netd's memory budget", "stalls", Markers{"netd": {"netd-memory-budget"}}},
	{"the journal's rate", "journal-floods", Markers{"supervisor": {"journal-rate"}}},
	{"the journal's budget for each kind", "journal-floods", Markers{"supervisor": {"journal-budget-for-each-kind"}}},
	{"folding repeats", "journal-floods", Markers{"supervisor": {"folding-repeats"}}},
	{"bounded lines", "journal-floods", Markers{"supervisor": {"bounded-lines"}}},
	{"keeping the first lines", "journal-floods", Markers{"supervisor": {"keeping-the-first-lines"}}},
}

var keyGuards = []Guard{
	{"scrubbing", "key-echo", Markers{"credd": {"scrubbing"}}},
	{"checking compressed replies", "key-echo", Markers{"credd": {"checking-compressed-replies"}}},
	{"unknown encodings", "key-echo", Markers{"credd": {"unknown-encodings"}}},
	{"widening ranges", "key-parts", Markers{"credd": {"widening-ranges", "checking-parts"}}},
	{"wrapped encodings", "key-parts", Markers{"credd": {"wrapped-encodings"}}},
	{"holding back by class", "key-guesses", Markers{"credd": {"holding-back-by-class"}}},
	{"passing compressed replies as they are", "keyed-replies", Markers{
		"credd": {"passing-compressed-replies-as-they-are"},
	}},
	{"journalling a mask", "keyed-replies", Markers{"credd": {"journalling-a-mask"}}},
	{"a key's origins", "key-elsewhere", Markers{"credd": {"key-origins"}}},
	{"a key's Host", "key-elsewhere", Markers{"credd": {"key-host"}}},
	{"an origin's certificate", "key-elsewhere", Markers{"credd": {"origin-certificate"}}},
}

var apiGuards = []Guard{
	{"an agent's paths", "agent-api", Markers{"credd": {"agent-paths"}}},
	{"an agent's credential", "agent-api", Markers{"credd": {"agent-credential"}}},
	{"an agent's headers", "agent-api", Markers{"credd": {"agent-headers"}}},
	{"an agent's bodies", "agent-api", Markers{"credd": {"agent-bodies"}}},
	{"an agent's WebSockets", "agent-api", Markers{"credd": {"agent-websockets"}}},
	{"a gateway's key", "agent-gateway", Markers{"cli": {"gateway-key"}}},
	{"agreeing to a gateway", "agent-gateway", Markers{"cli": {"agreeing-to-a-gateway"}}},
	{"a mirror's token", "mirror-token", Markers{"credd": {"mirror-token"}}},
	{"LFS's operation", "lfs-uploads", Markers{"credd": {"lfs-operation"}}},
	{"a push's deletions", "git-pushes", Markers{"credd": {"push-deletions"}}},
	{"a push's branches", "git-pushes", Markers{"credd": {"push-branches"}}},
	{"the budget of tokens", "token-budget", Markers{"credd": {"token-budget"}}},
	{"reading on to the counts", "token-budget", Markers{"credd": {"reading-on-to-the-counts"}}},
	{"the budget across restarts", "token-budget", Markers{"supervisor": {"budget-across-restarts"}}},
	{"a key's parameters", "key-places", Markers{"credd": {"key-parameters"}}},
	{"AWS's services that issue keys", "key-places", Markers{"credd": {"aws-key-services"}}},
	{"a renewal once a minute", "key-renewals", Markers{"cli": {"once-a-minute"}}},
	{"a renewal's program", "key-renewals", Markers{"cli": {"no-program-in-a-project"}}},
	{"an image's private registry", "image-registries", Markers{"cli": {"image-private-registry"}}},
	{"agreeing to an image's registry", "image-registries", Markers{"cli": {"agreeing-to-an-image-registry"}}},
	{"a key's removal", "key-removal", Markers{"credd": {"key-removal"}}},
	{"a key's marks", "key-entry", Markers{"cli": {"key-marks"}}},
	{"a key's paste", "key-entry", Markers{"cli": {"key-paste", "key-paste-in-bytes"}}},
}

var fileGuards = []Guard{
	{"read-only volumes", "other-disks", Markers{"cli": {"read-only-volumes-cli"}, "vmmd": {"read-only-volumes-vmmd"}}},
	{"fsd's names and its jail", "share-links", Markers{
		"supervisor/launcher": {"landlock", "empty-root"},
		"fsd":                 {"single-names"},
	}},
	{"read-only shares and the jail", "read-only-share", Markers{
		"supervisor/launcher": {"landlock", "empty-root"},
		"fsd":                 {"read-only-shares"},
	}},
	{"protection", "protected-paths", Markers{"fsd": {"protection"}}},
	{"protected roots", "protected-roots", Markers{"cli": {"protected-roots"}}},
	{"a repository's remotes", "git-remotes", Markers{"fsd": {"repository-remotes"}}},
	{"a repository's place", "git-remotes", Markers{"fsd": {"repository-place"}}},
	{"the host's config.lock", "git-remotes", Markers{"fsd": {"host-config-lock"}}},
	{"open files that have moved", "moved-files", Markers{"fsd": {"open-files-that-have-moved"}}},
	{"directories that fsd keeps open", "moved-files", Markers{"fsd": {"kept-directories"}}},
	{"a file's other names", "moved-files", Markers{"fsd": {"file-other-names"}}},
	{"other VMs' roots", "other-writers", Markers{"fsd": {"other-vms-roots"}}},
	{"taking turns", "other-writers", Markers{"fsd": {"taking-turns"}}},
	{"holding", "held-files", Markers{"fsd": {"protection"}}},
	{"held files that were not shown", "held-files", Markers{"cli": {"review-files-that-were-not-shown"}}},
	{"a full checkpoint", "undo-store", Markers{"fsd": {"undo-is-never-evicted"}}},
	{"a running command's checkpoint", "undo-store", Markers{"cli": {"running-commands-keep-their-checkpoint"}}},
	{"checks on what undo restores", "undo-store", Markers{"fsd": {"undo-is-checked"}}},
	{"read-only files", "single-files", Markers{"supervisor": {"read-only-files"}, "fsd": {"read-only-files-fsd"}}},
	{"hiding", "protected-paths", Markers{"fsd": {"hiding"}}},
	{"cp's links", "cp-links", Markers{"cli": {"cp-links"}}},
	{"a review's links and its jail", "apply-links", Markers{
		"supervisor/launcher": {"landlock", "empty-root", "seccomp"},
		"fsd/job":             {"tree-without-links"},
	}},
	{"links on a move's way", "apply-links", Markers{
		"cli": {"open-without-links", "flush-without-links", "stat-without-links"},
	}},
	{"changes since the diff", "apply-unseen", Markers{"cli": {"changes-since-the-diff"}}},
	{"a review's files that were not shown", "apply-unseen", Markers{"cli": {"review-files-that-were-not-shown"}}},
	{"unpacking and its jail", "cp-archives", Markers{
		"supervisor/launcher": {"landlock", "empty-root", "seccomp"},
		"fsd/job":             {"tree-without-links"},
	}},
	{"fsck's rules", "clone-packs", Markers{"cli": {"fsck-rules", "fsck-rules-on-export"}}},
	{"look-alikes of .git", "clone-packs", Markers{"cli": {"look-alikes-of-git"}}},
	{"a checkpoint's paths", "clone-packs", Markers{"cli": {"checkpoint-paths"}}},
	{"a checkpoint's depth", "clone-packs", Markers{"cli": {"checkpoint-depth"}}},
	{"a checkpoint's size", "clone-packs", Markers{"cli": {"checkpoint-size"}}},
	{"the names of refs", "clone-packs", Markers{"cli": {"names-of-refs"}}},
	{"the user's hooks", "clone-apply", Markers{"cli": {"user-hooks"}}},
	{"the user's monitor", "clone-apply", Markers{"cli": {"user-monitor"}}},
	{"filters in the project", "clone-apply", Markers{"cli": {"filters-in-the-project"}}},
	{"links on an apply's way", "clone-apply", Markers{
		"cli": {"open-without-links", "flush-without-links", "stat-without-links", "links-on-an-apply-way"},
	}},
	{"files that were not shown", "clone-apply", Markers{"cli": {"files-that-were-not-shown"}}},
}

var processGuards = []Guard{
	{"escaping", "terminal-escapes", Markers{"cli": {"escaping"}}},
	{"the terminal filter", "terminal-output", Markers{"cli/terminal": {"terminal-filter"}}},
	{"the filter on stderr", "terminal-output", Markers{"cli": {"filter-on-stderr"}}},
	{"telling replies from keys", "own-answers", Markers{"cli": {"replies-are-not-keys"}}},
	{"the filter on a session", "clipboard-reads", Markers{"cli/terminal": {"terminal-filter"}}},
	{"only images from the clipboard", "clipboard-reads", Markers{"cli": {"only-images"}}},
	{"only images by their paths", "printed-paths", Markers{"cli": {"only-images"}}},
	{"finding keys in a set-up", "own-set-up", Markers{"cli": {"finding-keys"}}},
	{"links in a set-up", "own-set-up", Markers{"cli": {"links-stay-in-their-repository"}}},
	{"agreeing to a dev container", "project-files", Markers{"cli": {"devcontainer-trust"}}},
	{"a dev container's paths", "project-files", Markers{"cli": {"devcontainer-paths"}}},
	{"the end of a setup's grants", "project-files", Markers{"cli": {"setup-grants-end"}}},
	{"the clipboard's grant", "terminal-output", Markers{"cli": {"clipboard-grant"}}},
	{"checks on outputs", "malformed-messages", Markers{"vmmd": {"checks-on-outputs"}}},
	{"the host's own outcome", "false-exits", Markers{"cli": {"host-own-outcome"}}},
	{"streams of the guest's", "second-channel", Markers{"vmmd": {"streams-of-the-guest"}}},
	{"a message's size", "huge-message", Markers{"vmmd": {"message-size"}}},
	{"credit", "endless-messages", Markers{"vmmd": {"credit"}}},
	{"closing a child's ends", "faults", Markers{"supervisor": {"closing-a-child-ends"}}},
	{"seccomp", "jails", Markers{"supervisor/launcher": {"seccomp"}}},
	{"Landlock and the empty root", "jails", Markers{"supervisor/launcher": {"landlock", "empty-root"}}},
}
