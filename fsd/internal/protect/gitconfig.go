package protect

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// safeKeys lists, by section, those of git's settings that can name neither a program nor a file. A * stands for a
// subsection. Settings that send a push elsewhere than the fetch are left out: they would outlast the user's own
// choice of a remote.
var safeKeys = map[string]string{
	"core": "repositoryformatversion filemode bare logallrefupdates ignorecase precomposeunicode symlinks autocrlf " +
		"eol safecrlf sparsecheckout sparsecheckoutcone quotepath longpaths untrackedcache abbrev",
	"extensions": "objectformat refstorage worktreeconfig",
	"remote.*":   "url fetch push mirror prune tagopt gh-resolved",
	"branch.*":   "remote merge rebase description vscode-merge-base gh-merge-base github-pr-owner-number",
	"user":       "name email",
	"init":       "defaultbranch",
	"index":      "sparse version",
	"gc":         "auto",
	"color":      "ui",
	"advice":     "detachedhead",
	"pull":       "rebase ff",
	"push":       "default autosetupremote followtags",
	"fetch":      "prune",
	"merge":      "conflictstyle ff",
	"rebase":     "autostash autosquash",
	"rerere":     "enabled",
	"commit":     "gpgsign",
	"tag":        "gpgsign",
	"submodule":  "active",
	"lfs":        "repositoryformatversion",
}

// These patterns match only what git is sure to read in the same way. Any other line is unsafe.
var (
	emptyLine   = regexp.MustCompile(`^[ \t]*([#;][^\x00-\x08\x0a-\x1f]*)?$`)
	sectionLine = regexp.MustCompile(`^[ \t]*\[([A-Za-z0-9-]+)( "[^"\\\x00-\x1f]*")?\][ \t]*$`)
	settingLine = regexp.MustCompile(`^[ \t]*([A-Za-z][A-Za-z0-9-]*)[ \t]*(?:=[ \t]*([^\x00-\x08\x0a-\x1f]*))?$`)

	// In a remote's address, "::" names a program, and a leading dash is an option.
	addressKeys  = []string{"url", "remote"}
	plainAddress = regexp.MustCompile(`^[\w./~]([^:"\\]|:[^:"\\]|//\[[0-9a-fA-F:]+\]|://\[[0-9a-fA-F:]+\])*$`)
)

// A configLine is a line of a git config that is not empty, a comment or a plain section heading.
type configLine struct {
	heading, text string

	// section is as in safeKeys, or empty if it is not known. name is the subsection.
	section, name string

	// key is in lower case, or empty if the line is not a plain key = value.
	key, value string

	// A line that is not safe may do anything, so it must stay as the host wrote it.
	safe bool
}

// describe says what the line sets, and leaves out the value, which may be a token.
func (l configLine) describe() string {
	if l.section == "" || l.key == "" {
		return "a line that is not a plain key = value"
	}
	return fmt.Sprintf("%.40s.%.40s", strings.TrimSuffix(l.section, ".*"), l.key)
}

func (l configLine) mayBeginSection() bool { return l.key == "" && strings.Contains(l.text, "[") }

// inSection parses a line of text that stands under l's heading.
func (l configLine) inSection(text string) configLine {
	l.text = text
	match := settingLine.FindStringSubmatch(text)
	if match == nil {
		return l
	}
	l.key, l.value = strings.ToLower(match[1]), match[2]
	isPlain := !slices.Contains(addressKeys, l.key) || plainAddress.MatchString(l.value)
	l.safe = isPlain && slices.Contains(strings.Fields(safeKeys[l.section]), l.key)
	return l
}

func parseConfig(config string) (lines []configLine) {
	var heading configLine
	var text string
	for part := range strings.Lines(strings.TrimPrefix(config, "\uFEFF") + "\n") {
		text += strings.TrimSuffix(strings.TrimSuffix(part, "\n"), "\r")
		// A line that git may join to the next stays with it, and so matches nothing.
		if strings.HasSuffix(text, `\`) {
			text += "\n"
			continue
		}
		if match := sectionLine.FindStringSubmatch(text); match != nil {
			heading = configLine{heading: strings.TrimSpace(text), section: strings.ToLower(match[1])}
			if match[2] != "" {
				heading.section += ".*"
				heading.name = match[2][len(` "`) : len(match[2])-1]
			}
		} else if !emptyLine.MatchString(text) {
			line := heading.inSection(text)
			lines = append(lines, line)
			if line.mayBeginSection() {
				heading = configLine{heading: text}
			}
		}
		text = ""
	}
	if text != "" {
		lines = append(lines, heading.inSection(text))
	}
	return lines
}

func unsafeLines(config string) []configLine {
	return slices.DeleteFunc(parseConfig(config), func(l configLine) bool { return l.safe })
}

// checkConfig returns why one git config may not become another, or "".
func checkConfig(before, after string) string {
	had, has := unsafeLines(before), unsafeLines(after)
	for i, line := range has {
		if i >= len(had) || line != had[i] {
			return fmt.Sprintf("it would set %s, which is not known to be safe", line.describe())
		}
	}
	if len(had) > len(has) {
		return fmt.Sprintf("it would lose %s, which the guest could not set again", had[len(has)].describe())
	}
	return ""
}

var execLine = regexp.MustCompile(`(?m)^\s*(x|exec)\b`)

// checkRebaseList refuses a to-do list that would have the host's `git rebase --continue` run a command.
func checkRebaseList(_, after string) string {
	if execLine.MatchString(after) {
		return "it would have a rebase run a command"
	}
	return ""
}

// checkMergeOptions covers the options of an unfinished rebase or cherry-pick. If a strategy's name has a slash, git
// runs it from the working tree.
func checkMergeOptions(_, after string) string {
	if strings.Contains(after, "/") {
		return "it could name a program as the strategy of a merge"
	}
	return ""
}
