package boot

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"quoll/cli/internal/config"
	"quoll/cli/internal/hosttool"
	"quoll/internal/policy/paths"
	"quoll/internal/readfile"
)

const (
	// maxLinks is how many links Linux follows in one path, and maxRedirects bounds how many we do in all.
	maxLinks, maxRedirects = 40, 1000

	// The search for repositories in a share goes this deep, and through at most this many folders.
	searchDepth, maxSearched = 3, 2000
)

// GlobsIn returns a glob for each of the paths that lies in a folder.
func GlobsIn(folder string, all []string) (globs []string) {
	for _, path := range all {
		// The usual place for hooks is protected already, and may have samples.
		if rest, inside := config.Within(folder, path); inside && rest != "." && !strings.HasSuffix("/"+rest, "/.git/hooks") {
			globs = append(globs, paths.Quote(rest))
		}
	}
	return globs
}

// Redirects returns the files that the host's tools have been pointed to from the projects in a folder:
// by git's settings, or by a link that stands in the place of a protected file.
func Redirects(folder string, projects hosttool.Projects) (found []string) {
	var follow func(path string, links int)
	add := func(path string, links int) {
		if links < maxLinks && len(found) < maxRedirects && !slices.Contains(found, path) {
			found = append(found, path)
			follow(path, links)
		}
	}
	follow = func(path string, links int) {
		for _, target := range linkedFrom(path) {
			add(target, links+1)
		}
	}
	for _, top := range projectsIn(folder) {
		follow(filepath.Join(top, ".git/hooks"), 0)
		follow(filepath.Join(top, ".git/config"), 0)
		entries, _ := os.ReadDir(top) // fsd will say if it cannot be read.
		for _, entry := range entries {
			if paths.RunByHost.Cover([]string{entry.Name()}) {
				follow(filepath.Join(top, entry.Name()), 0)
			}
		}
		if top == folder || mayRedirect(filepath.Join(top, ".git/config")) {
			for _, path := range namedByGit(top, projects) {
				add(path, 0)
			}
		}
	}
	return found
}

// projectsIn returns the folder, and the repositories near its top.
func projectsIn(folder string) []string {
	tops, level := []string{folder}, []string{folder}
	for depth, searched := 0, 0; depth < searchDepth; depth++ {
		var next []string
		for _, above := range level {
			entries, _ := os.ReadDir(above) // What we cannot read, nor can the guest.
			for _, entry := range entries {
				if name := entry.Name(); entry.IsDir() && name[0] != '.' && name != "node_modules" && searched < maxSearched {
					next, searched = append(next, filepath.Join(above, name)), searched+1
				}
			}
		}
		for _, inner := range next {
			if exists(filepath.Join(inner, ".git")) {
				tops = append(tops, inner)
			}
		}
		level = next
	}
	return tops
}

var redirectingKey = regexp.MustCompile(`(?i)hookspath|fsmonitor|include`)

// mayRedirect saves running git in each of many repositories.
func mayRedirect(config string) bool {
	text, err := readfile.Regular(config, readfile.MaxSettings)
	return err != nil || redirectingKey.Match(text)
}

// linkedFrom returns where a path leads, if it is or passes through a link, and else where the links in that folder do.
func linkedFrom(path string) (targets []string) {
	target := func(link string) string {
		text, err := os.Readlink(link)
		if above, _ := filepath.EvalSymlinks(filepath.Dir(link)); err == nil && !filepath.IsAbs(text) {
			return filepath.Join(above, text)
		}
		return text
	}
	if text := target(path); text != "" {
		return []string{text}
	} else if above, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil && above != filepath.Dir(path) {
		return []string{filepath.Join(above, filepath.Base(path))}
	}
	entries, _ := os.ReadDir(path) // It may be no folder.
	for _, entry := range entries {
		if text := target(filepath.Join(path, entry.Name())); text != "" {
			targets = append(targets, text)
		}
	}
	return targets
}

// namedByGit returns the hooks, monitors and further settings that git's settings name. Reading those runs nothing.
func namedByGit(folder string, projects hosttool.Projects) (named []string) {
	top := checkoutOf(folder)
	if top == "" {
		return nil
	}
	listed := projects.Ask("git", "-C", top, "config", "--show-origin", "--null", "--get-regexp", `^(core\.(hookspath|fsmonitor)|include(if\..*)?\.path)$`)
	for pair := range slices.Chunk(strings.Split(listed, "\x00"), 2) {
		if len(pair) < 2 {
			break
		}
		key, value, _ := strings.Cut(pair[1], "\n")
		from := func(base, path string) string {
			if rest, ok := strings.CutPrefix(path, "~/"); ok {
				return filepath.Join(os.Getenv("HOME"), rest)
			} else if filepath.IsAbs(path) {
				return filepath.Clean(path)
			}
			return filepath.Join(base, path)
		}
		switch words := strings.Fields(value); {
		case strings.HasPrefix(key, "include"):
			named = append(named, from(filepath.Dir(from(top, strings.TrimPrefix(pair[0], "file:"))), value))
		case key == "core.hookspath":
			named = append(named, from(top, value))
		default: // A command line.
			for _, word := range words {
				if strings.Contains(word, "/") {
					named = append(named, from(top, word))
				}
			}
		}
	}
	return named
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
