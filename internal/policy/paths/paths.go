// Package paths has the globs that pick files in a share, and the list of those that a host's tools run.
// A path is its names from the share's root down.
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
	if strings.ContainsFunc(name, func(r rune) bool { return r > unicode.MaxASCII }) {
		name = strings.Map(func(r rune) rune {
			if unicode.In(r, unicode.Cf, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector) {
				return -1 // HFS+ and ext4 pass over these.
			}
			return r
		}, cases.Fold().String(norm.NFKD.String(strings.ToUpper(name))))
	}
	if name = strings.TrimRight(strings.ToLower(name), ". "); name == "git~1" { // Both as on FAT.
		return ".git"
	}
	return name
}

// Globs match as in .gitignore, but in any letter case. One with no slash in it matches a name at any
// depth, and any other starts at the root. What matches a folder covers all that is in it.
type Globs [][]string

// ParseGlobs reads globs.
func ParseGlobs(texts ...string) (globs Globs, _ error) {
	for _, text := range texts {
		trimmed := strings.TrimRight(text, "/")
		glob := strings.Split(strings.TrimPrefix(path.Clean(trimmed), "/"), "/")
		if _, err := path.Match(text, ""); err != nil || trimmed == "" || glob[0] == "." || glob[0] == ".." || text[0] == '!' {
			return nil, fmt.Errorf("%q is not a glob such as node_modules, '.env*' or config/*.key", text)
		}
		for i := range glob {
			glob[i] = Fold(glob[i])
		}
		if !strings.Contains(trimmed, "/") {
			glob = []string{"**", glob[0]}
		}
		globs = append(globs, glob)
	}
	return globs, nil
}

// Quote returns the glob for just that path.
func Quote(path string) string {
	return "/" + strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace(path)
}

// Cover reports whether a glob matches the path, or a folder above it.
func (g Globs) Cover(path []string) bool {
	if len(g) == 0 {
		return false
	}
	folded := make([]string, len(path))
	for i, name := range path {
		folded[i] = Fold(name)
	}
	return slices.ContainsFunc(g, func(glob []string) bool { return covers(glob, folded) })
}

// Match reports whether a glob matches the path itself.
func (g Globs) Match(path []string) bool {
	const end = "\x00" // No name is this.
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

func covers(glob, names []string) bool {
	// After a mismatch, only the last ** need take one more name.
	var retryGlob, retryNames []string
	for len(glob) > 0 {
		switch {
		case glob[0] == "**":
			glob, retryGlob, retryNames = glob[1:], glob[1:], names
		case len(names) > 0 && matches(glob[0], names[0]):
			glob, names = glob[1:], names[1:]
		case len(retryNames) == 0:
			return false
		default:
			retryNames = retryNames[1:]
			glob, names = retryGlob, retryNames
		}
	}
	return true
}

func matches(pattern, name string) bool {
	if !strings.ContainsAny(pattern, `*?[\`) {
		return pattern == name
	}
	matched, _ := path.Match(pattern, name) // ParseGlobs has checked it.
	return matched
}

// RepositorySigns are the folded names by which git knows a repository's own folder.
var RepositorySigns = []string{"head", "objects", "refs", "worktrees", "commondir"}

// RunByHost are the files, outside a repository's own folder, that a host's tools run or obey.
var RunByHost, _ = ParseGlobs(
	// Shells.
	".envrc", ".direnv", "mise.toml", ".mise.toml",
	// Version control, and the managers of its hooks.
	".gitmodules", ".lfsconfig", ".githooks", ".husky", ".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml", "**/.hg/hgrc",
	// Editors.
	".vscode", "*.code-workspace", ".idea", ".zed", ".devcontainer", ".devcontainer.json", ".nvim.lua", ".exrc", ".dir-locals.el",
	// Agents.
	".mcp.json", ".claude", ".codex", ".gemini", ".cursor", ".windsurf", ".continue", ".opencode", "opencode.json", ".aider.conf.yml",
)
