package agent

import (
	"cmp"
	"fmt"
	"strings"

	"quoll/cli/internal/config"
	"quoll/cli/internal/store"
)

var modeBriefings = map[string]string{
	config.ReadWrite: "the user's own folder. Changes to git hooks and tool settings are held until they apply them",
	config.ReadOnly:  "read-only",
	config.Review:    "your changes reach the user when they run `quoll apply`",
	config.Tmp:       "your changes are thrown away when the VM stops",
	config.Clone:     "a clone. Your commits and edits reach the user when they run `quoll apply`, with no push",
}

// briefing tells an agent where it is. It confines nothing.
func briefing(name string, record store.Record) string {
	s := record.Settings
	var text strings.Builder
	fmt.Fprintf(&text, "# Where you are\n\nYou run in a Linux VM named %s, which Quoll runs on the user's machine. "+
		"You may install and change anything in it. Of the user's files you have only these:\n\n", name)
	for _, share := range s.Shares {
		fmt.Fprintf(&text, "- %q: %s.\n", share.Guest, modeBriefings[share.Mode])
	}
	if s.Docker {
		text.WriteString("\nA Docker engine runs in the VM. Its pulls and containers have your network.\n")
	}
	hosts := strings.Join(config.Union(nil, s.Grants()...), ", ")
	fmt.Fprintf(&text, "\nWhen you started, the network reached only: %s. ", cmp.Or(hosts, "nothing"))
	if s.Ask {
		text.WriteString("A connection to any other host waits while the user is asked, and fails if they refuse. ")
	} else {
		text.WriteString("Any other name does not resolve, and any other connection is refused. ")
	}
	text.WriteString("A value that starts with quoll-placeholder- stands for a key at its own host.\n\n")
	fmt.Fprintf(&text, "If something that you need is blocked or missing, do not look for a way around it. "+
		"Tell the user what you need and why, and what to run on their machine:\n\n"+
		"- For a host: `quoll allow %[1]s HOST`. For packages, HOST is @npm, @pip, @go, @cargo or @apt.\n"+
		"- For a file: `quoll cp PATH %[1]s:PATH`.\n"+
		"- To see a server that you run here: `quoll update %[1]s -p PORT`.\n", name)
	return text.String()
}
