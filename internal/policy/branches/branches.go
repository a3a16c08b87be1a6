// Package branches has the globs of `--git REPO:push=GLOB`. The names that they are matched against are a guest's.
package branches

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// Prefix starts the ref of every branch.
const Prefix = "refs/heads/"

// maxLength bounds a glob and a ref.
const maxLength = 1024

// A Glob is one or more patterns with commas between them. As in git's refspecs, * is any text, slashes included.
type Glob string

// Parse also takes a pattern that starts with Prefix.
func Parse(text string) (Glob, error) {
	var patterns []string
	for pattern := range strings.SplitSeq(text, ",") {
		pattern = strings.TrimPrefix(strings.TrimSpace(pattern), Prefix)
		isRef := IsRef(Prefix + strings.ReplaceAll(pattern, "*", "x"))
		if !isRef || strings.HasPrefix(pattern, "refs/") || len(text) > maxLength {
			return "", fmt.Errorf("after :push= give a branch or a glob of branches, such as agent/*, not %.80q", text)
		}
		patterns = append(patterns, pattern)
	}
	return Glob(strings.Join(patterns, ",")), nil
}

// Matches reports whether a ref, which must have passed IsRef, is one of the glob's branches.
func (g Glob) Matches(ref string) bool {
	branch, isBranch := strings.CutPrefix(ref, Prefix)
	// No ref has a space, so one can stand for the slash at which a star would stop.
	flatten := func(text string) string { return strings.ReplaceAll(text, "/", " ") }
	return isBranch && slices.ContainsFunc(strings.Split(string(g), ","), func(pattern string) bool {
		matched, _ := path.Match(flatten(pattern), flatten(branch)) // Its only special character is the star.
		return matched
	})
}

// IsRef applies the rules of git check-ref-format to a full name, so that no server reads it as another.
func IsRef(ref string) bool {
	isForbidden := func(r rune) bool { return r <= ' ' || r == 0x7f || strings.ContainsRune(`~^:?*[\`, r) }
	if len(ref) > maxLength || !strings.HasPrefix(ref, "refs/") || strings.ContainsFunc(ref, isForbidden) {
		return false
	}
	if strings.Contains(ref, "..") || strings.Contains(ref, "@{") || strings.HasSuffix(ref, ".") {
		return false
	}
	return !slices.ContainsFunc(strings.Split(ref, "/"), func(part string) bool {
		return part == "" || strings.HasPrefix(part, ".") || strings.HasSuffix(part, ".lock")
	})
}
