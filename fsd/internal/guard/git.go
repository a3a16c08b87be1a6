package guard

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// safeKeys are those of git's settings that can name neither a program nor a file. A * is a subsection.
var safeKeys = map[string]string{
	"core": "repositoryformatversion filemode bare logallrefupdates ignorecase precomposeunicode symlinks autocrlf eol safecrlf " +
		"sparsecheckout sparsecheckoutcone quotepath longpaths untrackedcache abbrev",
	"extensions": "objectformat refstorage worktreeconfig",
	"remote.*":   "url pushurl fetch push mirror prune tagopt gh-resolved",
	"branch.*":   "remote pushremote merge rebase description vscode-merge-base gh-merge-base github-pr-owner-number",
	"user":       "name email", "init": "defaultbranch", "index": "sparse version", "gc": "auto", "color": "ui", "advice": "detachedhead",
	"pull": "rebase ff", "push": "default autosetupremote followtags", "fetch": "prune", "merge": "conflictstyle ff",
	"rebase": "autostash autosquash", "rerere": "enabled", "commit": "gpgsign", "tag": "gpgsign", "submodule": "active", "lfs": "repositoryformatversion",
}

// These take only what git is sure to read the same way. Any other line is unsafe.
var (
	emptyLine   = regexp.MustCompile(`^[ \t]*([#;][^\x00-\x08\x0a-\x1f]*)?$`)
	sectionLine = regexp.MustCompile(`^[ \t]*\[([A-Za-z0-9-]+)( "[^"\\\x00-\x1f]*")?\][ \t]*$`)
	settingLine = regexp.MustCompile(`^[ \t]*([A-Za-z][A-Za-z0-9-]*)[ \t]*(?:=[ \t]*([^\x00-\x08\x0a-\x1f]*))?$`)

	// In a remote's address, "::" names a program, and a leading dash is an option.
	addressKeys  = []string{"url", "pushurl", "remote", "pushremote"}
	plainAddress = regexp.MustCompile(`^[\w./~]([^:"\\]|:[^:"\\]|//\[[0-9a-fA-F:]+\]|://\[[0-9a-fA-F:]+\])*$`)
)

// An unsafeLine may do anything, so it must stay as the host wrote it.
type unsafeLine struct{ section, text string }

// key says what the line sets, and leaves out the value, which may be a token.
func (l unsafeLine) key() string {
	section, setting := sectionLine.FindStringSubmatch(l.section), settingLine.FindStringSubmatch(l.text)
	if section == nil || setting == nil {
		return "a line that is not a plain key = value"
	}
	return fmt.Sprintf("%.40s.%.40s", section[1], setting[1])
}

func unsafeLines(config string) (found []unsafeLine) {
	var heading, section, line string
	for part := range strings.Lines(strings.TrimPrefix(config, "\uFEFF") + "\n") {
		// A line that git may join to the next stays with it, and so matches nothing.
		if line += strings.TrimSuffix(strings.TrimSuffix(part, "\n"), "\r"); strings.HasSuffix(line, `\`) {
			line += "\n"
			continue
		}
		if match := sectionLine.FindStringSubmatch(line); match != nil {
			if heading, section = strings.TrimSpace(line), strings.ToLower(match[1]); match[2] != "" {
				section += ".*"
			}
		} else if !emptyLine.MatchString(line) && !safe(section, line) {
			found = append(found, unsafeLine{heading, line})
			if strings.Contains(line, "[") && !settingLine.MatchString(line) { // It may have begun any section.
				heading, section = line, ""
			}
		}
		line = ""
	}
	if line != "" {
		found = append(found, unsafeLine{heading, line})
	}
	return found
}

func safe(section, line string) bool {
	match := settingLine.FindStringSubmatch(line)
	if match == nil {
		return false
	}
	key := strings.ToLower(match[1])
	return slices.Contains(strings.Fields(safeKeys[section]), key) && (!slices.Contains(addressKeys, key) || plainAddress.MatchString(match[2]))
}

// checkConfig returns why one git config may not become another, or "".
func checkConfig(before, after string) string {
	had, has := unsafeLines(before), unsafeLines(after)
	for i, line := range has {
		if i >= len(had) || line != had[i] {
			return fmt.Sprintf("it would set %s, which is not known to be safe", line.key())
		}
	}
	if len(had) > len(has) {
		return fmt.Sprintf("it would lose %s, which the guest could not set again", had[len(has)].key())
	}
	return ""
}

var execLine = regexp.MustCompile(`(?m)^\s*(x|exec)\b`)

// checkRebaseList keeps commands from the host's `git rebase --continue`.
func checkRebaseList(_, after string) string {
	if execLine.MatchString(after) {
		return "it would have a rebase run a command"
	}
	return ""
}

// checkMergeOptions is for the same, and for cherry-pick. Git runs a strategy whose name has a slash from the working tree.
func checkMergeOptions(_, after string) string {
	if strings.Contains(after, "/") {
		return "it could name a program as the strategy of a merge"
	}
	return ""
}
