package review

import (
	"cmp"
	"fmt"
	"strings"
	"syscall"

	"quoll/cli/internal/report"
)

// Verb says what becomes of the path: added, deleted, modified or renamed.
func (c Change) Verb() string {
	switch {
	case c.OldName != "":
		return "renamed"
	case c.Before.Mode == 0:
		return "added"
	case c.After.Mode == 0:
		return "deleted"
	}
	return "modified"
}

// Kind says what the path is, or was: file, folder or link.
func (c Change) Kind() string {
	kinds := map[uint32]string{syscall.S_IFDIR: "folder", syscall.S_IFLNK: "link"}
	return cmp.Or(kinds[cmp.Or(c.After.Mode, c.Before.Mode)&syscall.S_IFMT], "file")
}

// Summary has a line for each change, and then their count.
func Summary(changes []Change) string {
	var text strings.Builder
	flagged, problems := 0, 0
	for _, c := range changes {
		line := fmt.Sprintf("%-8s %s%s", c.Verb(), report.Escape(c.Name), map[string]string{"folder": "/", "link": " (a link)"}[c.Kind()])
		if c.OldName != "" {
			line += " (from " + report.Escape(c.OldName) + ")"
		}
		if c.Kind() == "file" && c.After.Mode&0o111 != 0 && c.Before.Mode&0o111 == 0 {
			line += " (now executable)"
		} else if c.Before.Mode&syscall.S_IFMT == c.After.Mode&syscall.S_IFMT && c.Before.Mode != c.After.Mode {
			line += fmt.Sprintf(" (now mode %o)", c.After.Mode&^syscall.S_IFMT)
		}
		if c.Merged {
			line += " (merges with your changes)"
		}
		if c.Unshown {
			line += " (contents not shown)"
		}
		if c.RunByHost {
			line, flagged = line+"  [! your own tools may run this]", flagged+1
		}
		if c.Problem != "" {
			line, problems = line+"  [conflict: "+report.Escape(c.Problem)+"]", problems+1
		}
		fmt.Fprintln(&text, line)
	}
	if fmt.Fprint(&text, Count(len(changes))); flagged > 0 {
		fmt.Fprintf(&text, ", %d that your own tools may run", flagged)
	}
	if problems > 0 {
		fmt.Fprintf(&text, ", %d in conflict", problems)
	}
	return text.String()
}

// Count words a number of changes.
func Count(n int) string { return report.Count(n, "change") }
