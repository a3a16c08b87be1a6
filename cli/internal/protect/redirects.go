package protect

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"quoll/cli/internal/hosttool"
	"quoll/internal/policy/paths"
	"quoll/internal/readfile"
)

const (
	// maxLinks is how many links Linux follows in one path, and maxRedirects bounds how many we follow in all.
	maxLinks, maxRedirects = 40, 1000

	// The search for repositories in a share goes this deep, and through at most this many directories.
	searchDepth, maxSearched = 3, 2000
)

// redirects returns the files that the host's tools have been pointed to from the projects in a directory: by git's
// config, or by a link that stands in the place of a protected file.
func redirects(dir string, projects hosttool.Projects) []string {
	var search redirectSearch
	for _, top := range projectsIn(dir) {
		gitConfig := filepath.Join(top, ".git/config")
		search.follow(filepath.Join(top, ".git/hooks"), 0)
		search.follow(gitConfig, 0)
		entries, _ := os.ReadDir(top) // fsd will say if it cannot be read.
		for _, entry := range entries {
			if paths.RunByHost.Cover([]string{entry.Name()}) {
				search.follow(filepath.Join(top, entry.Name()), 0)
			}
		}
		if top == dir || mayRedirect(gitConfig) {
			for _, path := range namedByGit(top, projects) {
				search.add(path, 0)
			}
		}
	}
	return search.found
}

// A redirectSearch collects paths, and the paths that they link to in turn.
type redirectSearch struct{ found []string }

// add takes a path that was reached through so many links.
func (s *redirectSearch) add(path string, links int) {
	if links < maxLinks && len(s.found) < maxRedirects && !slices.Contains(s.found, path) {
		s.found = append(s.found, path)
		s.follow(path, links)
	}
}

func (s *redirectSearch) follow(path string, links int) {
	for _, target := range linkedFrom(path) {
		s.add(target, links+1)
	}
}

// projectsIn returns the directory, and the repositories near its top.
func projectsIn(dir string) []string {
	tops := []string{dir}
	level := []string{dir}
	searched := 0
	for range searchDepth {
		var next []string
		for _, parent := range level {
			entries, _ := os.ReadDir(parent) // The guest cannot read what we cannot.
			for _, entry := range entries {
				name := entry.Name()
				if entry.IsDir() && name[0] != '.' && name != "node_modules" && searched < maxSearched {
					next = append(next, filepath.Join(parent, name))
					searched++
				}
			}
		}
		for _, child := range next {
			if exists(filepath.Join(child, ".git")) {
				tops = append(tops, child)
			}
		}
		level = next
	}
	return tops
}

var redirectingKey = regexp.MustCompile(`(?i)hookspath|fsmonitor|include`)

// mayRedirect reports whether a config file is worth asking git about. It saves running git in each of many
// repositories.
func mayRedirect(gitConfig string) bool {
	text, err := readfile.Regular(gitConfig, readfile.MaxSettings)
	return err != nil || redirectingKey.Match(text)
}

// linkedFrom returns where a path leads, if it is a link or passes through one. Otherwise it returns where the links
// in that directory lead.
func linkedFrom(path string) []string {
	if target := linkTarget(path); target != "" {
		return []string{target}
	}
	if parent, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil && parent != filepath.Dir(path) {
		return []string{filepath.Join(parent, filepath.Base(path))}
	}
	var targets []string
	entries, _ := os.ReadDir(path) // It may be no directory.
	for _, entry := range entries {
		if target := linkTarget(filepath.Join(path, entry.Name())); target != "" {
			targets = append(targets, target)
		}
	}
	return targets
}

// linkTarget returns the absolute path that a link names, which need not exist, or "" for what is no link.
func linkTarget(link string) string {
	target, err := os.Readlink(link)
	if err != nil || filepath.IsAbs(target) {
		return target
	}
	parent, _ := filepath.EvalSymlinks(filepath.Dir(link)) // The link was just read through it.
	return filepath.Join(parent, target)
}

// namedByGit returns the hooks, monitors and included files that git's config names. Reading that runs nothing.
func namedByGit(dir string, projects hosttool.Projects) []string {
	top := checkoutOf(dir)
	if top == "" {
		return nil
	}
	const keys = `^(core\.(hookspath|fsmonitor)|include(if\..*)?\.path)$`
	listed := projects.Output("git", "-C", top, "config", "--show-origin", "--null", "--get-regexp", keys)
	var named []string
	for pair := range slices.Chunk(strings.Split(listed, "\x00"), 2) {
		if len(pair) < 2 {
			break
		}
		key, value, _ := strings.Cut(pair[1], "\n")
		switch {
		case strings.HasPrefix(key, "include"):
			includer := resolveAsGit(top, strings.TrimPrefix(pair[0], "file:"))
			named = append(named, resolveAsGit(filepath.Dir(includer), value))
		case key == "core.hookspath":
			named = append(named, resolveAsGit(top, value))
		default: // The monitor is a command line.
			for word := range strings.FieldsSeq(value) {
				if strings.Contains(word, "/") {
					named = append(named, resolveAsGit(top, word))
				}
			}
		}
	}
	return named
}

// resolveAsGit makes a path from git's config absolute.
func resolveAsGit(base, path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		return filepath.Join(os.Getenv("HOME"), rest)
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(base, path)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
