package review

import (
	"cmp"
	"fmt"
	"strings"
	"syscall"

	"quoll/cli/internal/patch"
	"quoll/cli/internal/report"
	"quoll/internal/git"
	"quoll/schemas/job"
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

// gitMode is empty for what git does not track.
func gitMode(s job.State) string {
	switch {
	case s.Hash == "":
		return ""
	case s.Mode&syscall.S_IFMT == syscall.S_IFLNK:
		return "120000"
	case s.Mode&0o100 != 0:
		return "100755"
	}
	return "100644"
}

// Patch writes a change as git would, but escapes what could hide text on a terminal.
func Patch(c Change) string {
	before, after := gitMode(c.Before), gitMode(c.After)
	if before == after && c.Before.Hash == c.After.Hash {
		return ""
	}
	from, to := quote("a/"+c.Name), quote("b/"+c.Name)
	head := fmt.Sprintf("diff --git %s %s\n", from, to)
	switch {
	case before == "":
		head, from = head+"new file mode "+after+"\n", "/dev/null"
	case after == "":
		head, to = head+"deleted file mode "+before+"\n", "/dev/null"
	case before != after:
		head += fmt.Sprintf("old mode %s\nnew mode %s\n", before, after)
	}
	if c.Unshown {
		head += fmt.Sprintf("Binary files %s and %s differ\n", from, to)
	} else if c.Patch != "" {
		head += fmt.Sprintf("--- %s\n+++ %s\n", from, to)
	}
	return head + patch.Visible(c.Patch)
}

// quote is git's way with a name that has a space or worse in it.
func quote(name string) string {
	if !strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r >= 0x7f || r == '"' || r == '\\' }) {
		return name
	}
	return git.Quote(name)
}
