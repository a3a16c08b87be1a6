package protect

import (
	"os"
	"path/filepath"
	"strings"

	"quoll/cli/internal/config"
	"quoll/internal/policy/paths"
)

// protectedPlaces returns each reason for which a folder is protected: the names that lead from a protected one down
// to the folder.
func protectedPlaces(folder string, redirects []string) (places [][]string) {
	top := checkoutOf(folder)
	for _, path := range append(aliasesOf(folder, os.Getenv("HOME"), top), folder) {
		if place := underProtectedName(path); place != nil {
			places = append(places, place)
		}
		if place := insideRepository(path); place != nil {
			places = append(places, place)
		}
	}
	for _, redirect := range redirects {
		_, holdsFolder := config.Within(redirect, folder)
		// With hooks at the top of a checkout, the rest of it is still no hook.
		_, holdsTop := config.Within(redirect, top)
		if holdsFolder && !holdsTop {
			places = append(places, namesFrom(redirect, folder))
		}
	}
	return places
}

// namesFrom returns the name of a folder, and those that lead from it down to a path.
func namesFrom(folder, path string) []string {
	rest, _ := config.Within(filepath.Dir(folder), path)
	return strings.Split(rest, "/")
}

// checkoutOf returns the nearest folder at or above a path that has a .git, or "".
func checkoutOf(path string) string {
	for !exists(filepath.Join(path, ".git")) {
		parent := filepath.Dir(path)
		if parent == path {
			return ""
		}
		path = parent
	}
	return path
}

// aliasesOf returns the paths that lead to a folder through a link in a protected file's place in one of the others,
// as a manager of dotfiles makes them.
func aliasesOf(folder string, others ...string) (aliases []string) {
	for _, other := range others {
		entries, err := os.ReadDir(other)
		if err != nil {
			continue
		}
		links := []string{filepath.Join(other, ".git/hooks")}
		for _, entry := range entries {
			if entry.Type() == os.ModeSymlink && paths.RunByHost.Cover([]string{entry.Name()}) {
				links = append(links, filepath.Join(other, entry.Name()))
			}
		}
		for _, link := range links {
			target, err := filepath.EvalSymlinks(link)
			if err != nil {
				continue
			}
			rest, holdsFolder := config.Within(target, folder)
			_, holdsLink := config.Within(target, other)
			if holdsFolder && !holdsLink {
				aliases = append(aliases, filepath.Join(link, rest))
			}
		}
	}
	return aliases
}

// underProtectedName returns the names of a path from the first protected one on, or nil. It passes over the folders
// in which agents keep checkouts, such as .claude/worktrees. Those are projects like any other.
func underProtectedName(path string) []string {
	names := strings.Split(path, "/")
	for i := range names {
		holdsCheckouts := i+1 < len(names) && names[i+1] == "worktrees"
		if paths.RunByHost.Cover(names[i:i+1]) && !holdsCheckouts {
			return names[i:]
		}
	}
	return nil
}

// insideRepository returns the names from a git directory down to a path that is a part of it, such as its hooks, or
// nil. fsd can guard a git directory only if it sees all of it.
// A checkout that is kept inside a bare repository is no part of it.
func insideRepository(path string) []string {
	if isRepository(path) {
		return nil
	}
	inCheckout := false
	for above := path; above != filepath.Dir(above); above = filepath.Dir(above) {
		if isRepository(above) {
			place := namesFrom(above, path)
			if inCheckout && paths.Fold(place[1]) != "hooks" {
				return nil
			}
			return place
		}
		inCheckout = inCheckout || exists(filepath.Join(above, ".git"))
	}
	return nil
}

// isRepository reports whether git would take a folder for a git directory.
func isRepository(folder string) bool {
	if paths.Fold(filepath.Base(folder)) == ".git" {
		return true
	}
	has := func(name string) bool { return exists(filepath.Join(folder, name)) }
	return has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}
