// Package paths has the globs that pick files in a share, and the list of those that a host's tools run.
// A path is its names from the share's root down. The names may be a guest's, in any spelling that a host accepts.
package paths

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// Fold gives one spelling to all the names that some file system takes for the same file.
func Fold(name string) string {
	if isFolded(name) {
		return name
	}
	if strings.ContainsFunc(name, func(r rune) bool { return r > unicode.MaxASCII }) {
		decomposed := norm.NFKD.String(strings.ToUpper(name))
		name = strings.Map(dropIgnorable, cases.Fold().String(decomposed))
	}
	// FAT ignores dots and spaces at the end of a name, and has a short name for .git.
	name = strings.TrimRight(strings.ToLower(name), ". ")
	if name == "git~1" {
		return ".git"
	}
	return name
}

// isFolded quickly knows most of the names that Fold leaves as they are.
func isFolded(name string) bool {
	for i := range len(name) {
		c := name[i]
		if c >= '~' || c >= 'A' && c <= 'Z' || i == len(name)-1 && (c == '.' || c == ' ') {
			return false
		}
	}
	return true
}

// dropIgnorable is for strings.Map. It drops the characters that HFS+ and ext4 ignore in a name.
func dropIgnorable(r rune) rune {
	if unicode.In(r, unicode.Cf, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector) {
		return -1
	}
	return r
}

// Globs match as in .gitignore, but in any letter case. One with no slash in it matches a name at any
// depth, and any other starts at the root. What matches a directory covers all that is in it.
type Globs [][]string

// ParseGlobs splits each glob into folded patterns, one for each name. It refuses "!" and a leading "..".
func ParseGlobs(texts ...string) (Globs, error) {
	var globs Globs
	for _, text := range texts {
		trimmed := strings.TrimRight(text, "/")
		glob := strings.Split(strings.TrimPrefix(path.Clean(trimmed), "/"), "/")
		_, syntaxErr := path.Match(text, "")
		if syntaxErr != nil || trimmed == "" || glob[0] == "." || glob[0] == ".." || text[0] == '!' {
			return nil, fmt.Errorf("%q is not a glob such as node_modules, '.env*' or config/*.key", text)
		}
		glob = FoldAll(glob)
		if !strings.Contains(trimmed, "/") {
			glob = []string{"**", glob[0]}
		}
		globs = append(globs, glob)
	}
	return globs, nil
}

// FoldAll returns a path with each name folded.
func FoldAll(path []string) []string {
	folded := make([]string, len(path))
	for i, name := range path {
		folded[i] = Fold(name)
	}
	return folded
}

// Quote returns the glob for just that path.
func Quote(path string) string {
	return "/" + strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace(path)
}

// Cover reports whether a glob matches the path, or a directory above it.
func (g Globs) Cover(path []string) bool {
	if len(g) == 0 {
		return false
	}
	folded := FoldAll(path)
	return slices.ContainsFunc(g, func(glob []string) bool { return covers(glob, folded) })
}

// MayEndIn reports whether the globs could cover a name in a directory that they do not cover.
func (g Globs) MayEndIn(name string) bool {
	folded := Fold(name)
	return slices.ContainsFunc(g, func(glob []string) bool { return matches(glob[len(glob)-1], folded) })
}

// Match reports whether a glob matches the path itself.
func (g Globs) Match(path []string) bool {
	const end = "\x00" // No name is this, so the glob and the path must end together.
	return slices.ContainsFunc(g, func(glob []string) bool {
		return Globs{append(slices.Clip(glob), end)}.Cover(append(slices.Clip(path), end))
	})
}

// LeadThrough reports whether the path is what a glob with no ** matches, or is on the way there.
func (g Globs) LeadThrough(path []string) bool {
	return slices.ContainsFunc(g, func(glob []string) bool {
		return len(path) <= len(glob) && !slices.Contains(glob, "**") && Globs{glob[:len(path)]}.Cover(path)
	})
}

// covers reports whether a glob matches the folded names, or a prefix of them.
func covers(glob, names []string) bool {
	// After a mismatch, only the last ** need take one more name.
	var retryGlob, retryNames []string
	for len(glob) > 0 {
		switch {
		case glob[0] == "**":
			glob = glob[1:]
			retryGlob = glob
			retryNames = names
		case len(names) > 0 && matches(glob[0], names[0]):
			glob = glob[1:]
			names = names[1:]
		case len(retryNames) == 0:
			return false
		default:
			retryNames = retryNames[1:]
			glob = retryGlob
			names = retryNames
		}
	}
	return true
}

const wildcards = `*?[\`

func matches(pattern, name string) bool {
	// Most names differ from most patterns in the first byte or the last.
	if pattern != "" && name != "" &&
		(rulesOut(pattern[0], name[0]) || rulesOut(pattern[len(pattern)-1], name[len(name)-1])) {
		return false
	}
	if !strings.ContainsAny(pattern, wildcards) {
		return pattern == name
	}
	matched, _ := path.Match(pattern, name) // ParseGlobs has checked it.
	return matched
}

// RepositorySigns are the folded names by which git knows a repository's own directory.
var RepositorySigns = []string{"head", "objects", "refs", "worktrees", "commondir"}

// RunByHost are the files, outside a repository's own directory, that a host's tools run or obey.
var RunByHost = mustParseGlobs(
	// Shells.
	".envrc", ".direnv", "mise.toml", ".mise.toml",
	// Version control, and the managers of its hooks.
	".gitmodules", ".lfsconfig", ".githooks", ".husky", ".pre-commit-config.yaml",
	"lefthook.yml", ".lefthook.yml", "**/.hg/hgrc",
	// Editors.
	".vscode", "*"+workspaceSuffix, ".idea", ".zed", ".devcontainer", ".devcontainer.json",
	".nvim.lua", ".exrc", ".dir-locals.el",
	// Agents.
	".mcp.json", ".claude", ".codex", ".gemini", ".cursor", ".windsurf", ".continue",
	".opencode", "opencode.json", ".aider.conf.yml",
)

// IsRunByHostName reports whether RunByHost covers a name wherever it is. It is quicker than Cover.
func IsRunByHostName(name string) bool {
	folded := Fold(name)
	return runByHostNames[folded] || strings.HasSuffix(folded, workspaceSuffix)
}

const workspaceSuffix = ".code-workspace"

var runByHostNames = func() map[string]bool {
	names := map[string]bool{}
	for _, glob := range RunByHost {
		if len(glob) == 2 {
			names[glob[1]] = true
		}
	}
	return names
}()

func mustParseGlobs(texts ...string) Globs {
	globs, err := ParseGlobs(texts...)
	if err != nil {
		panic(err)
	}
	return globs
}

// rulesOut reports whether a byte at one end of a pattern stands for itself, and the name has another there.
func rulesOut(inPattern, inName byte) bool {
	switch inPattern {
	case inName, '*', '?', '[', ']', '\\':
		return false
	}
	return true
}
