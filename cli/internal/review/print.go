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
	default:
		return "modified"
	}
}

// Kind says what the path is, or what it was if it is deleted: file, folder or link.
func (c Change) Kind() string {
	switch cmp.Or(c.After.Mode, c.Before.Mode) & syscall.S_IFMT {
	case syscall.S_IFDIR:
		return "folder"
	case syscall.S_IFLNK:
		return "link"
	default:
		return "file"
	}
}

// keepsType reports whether the path stays a file, a directory or a link.
func (c Change) keepsType() bool { return c.Before.Mode&syscall.S_IFMT == c.After.Mode&syscall.S_IFMT }

// Summary returns an escaped line for each change, and then one that counts them.
func Summary(changes []Change) string {
	var text strings.Builder
	var protected, conflicts int
	for _, c := range changes {
		text.WriteString(c.summaryLine() + "\n")
		if c.RunByHost {
			protected++
		}
		if c.Problem != "" {
			conflicts++
		}
	}
	text.WriteString(Count(len(changes)))
	if protected > 0 {
		fmt.Fprintf(&text, ", %d that your own tools may run", protected)
	}
	if conflicts > 0 {
		fmt.Fprintf(&text, ", %d in conflict", conflicts)
	}
	return text.String()
}

func (c Change) summaryLine() string {
	line := fmt.Sprintf("%-8s %s", c.Verb(), report.Escape(c.Name))
	switch c.Kind() {
	case "folder":
		line += "/"
	case "link":
		line += " (a link)"
	}
	if c.OldName != "" {
		line += " (from " + report.Escape(c.OldName) + ")"
	}
	if c.Kind() == "file" && c.After.Mode&0o111 != 0 && c.Before.Mode&0o111 == 0 {
		line += " (now executable)"
	} else if c.keepsType() && c.Before.Mode != c.After.Mode {
		line += fmt.Sprintf(" (now mode %o)", c.After.Mode&^syscall.S_IFMT)
	}
	if c.Merged {
		line += " (merges with your changes)"
	}
	if c.Unshown {
		line += " (contents not shown)"
	}
	if c.RunByHost {
		line += "  [! your own tools may run this]"
	}
	if c.Problem != "" {
		line += "  [conflict: " + report.Escape(c.Problem) + "]"
	}
	return line
}

// Count returns a number of changes in words, such as "2 changes".
func Count(n int) string { return report.Count(n, "change") }
