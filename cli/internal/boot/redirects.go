package boot

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"quoll/cli/internal/hosttool"
	"quoll/cli/internal/spec"
	"quoll/policies/paths"
)

// maxLinks is how many links Linux follows in one path.
const maxLinks = 40

// Redirects returns globs for the files in a folder that the host's tools have been pointed to: by
// git's settings there, or by a link that stands in the place of a protected file.
func Redirects(folder string, projects hosttool.Projects) (globs []string) {
	var add func(path string, links int)
	add = func(path string, links int) {
		if rest, inside := spec.Within(folder, path); inside && rest != "." && !slices.Contains(globs, paths.Quote(rest)) && rest != ".git/hooks" {
			globs = append(globs, paths.Quote(rest))
		}
		for _, target := range linkedFrom(path) {
			if links < maxLinks && len(globs) < 1000 {
				add(target, links+1)
			}
		}
	}
	starts := []string{filepath.Join(folder, ".git/hooks"), filepath.Join(folder, ".git/config")}
	entries, _ := os.ReadDir(folder) // fsd will say if it cannot be read.
	for _, entry := range entries {
		if paths.RunByHost.Cover([]string{entry.Name()}) {
			starts = append(starts, filepath.Join(folder, entry.Name()))
		}
	}
	for _, start := range starts {
		for _, target := range linkedFrom(start) {
			add(target, 0)
		}
	}
	for _, path := range namedByGit(folder, projects) {
		add(path, 0)
	}
	return globs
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
	top := folder
	for ; !exists(filepath.Join(top, ".git")); top = filepath.Dir(top) {
		if top == "/" {
			return nil
		}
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
